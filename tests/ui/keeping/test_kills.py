from benchmarks.window_kills import kill_repeatedly


def test_random_kills_lose_no_sent_message(dunnock_home):
    losses = kill_repeatedly(dunnock_home, kills=3, seed=1)
    assert losses.sent >= 2
    assert losses.faults == []
