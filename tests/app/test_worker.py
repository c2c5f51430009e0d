import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.worker import Worker
from engine.errors import DunnockError
from engine.events import Failed, Finished, Loaded, Text
from engine.protocol import ChatRequest
from tests.support.scripted_model import USAGE, Gate, ScriptedModel

REQUEST = ChatRequest([{"role": "user", "content": "Hello"}])


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def worker(model):
    with closing(Worker(model.open)) as worker:
        yield worker


def ending(job):
    return list(job.follow())[-1]


def test_a_reply_loads_streams_and_is_recorded(worker, model):
    model.will_reply("one ", "two")
    recorded = []
    events = list(worker.reply("pear", REQUEST, recorded.append).follow())
    assert events == [Loaded(model.info), Text("one "), Text("two"), Finished("stop", USAGE)]
    assert recorded == events


def test_a_model_is_opened_only_when_it_changes_or_on_request(worker, model):
    worker.load("pear")
    worker.reply("pear", REQUEST)
    worker.reply("fig", REQUEST)
    ending(worker.load("fig", reload=True))
    assert model.opened == ["pear", "fig", "fig"]


def test_the_old_model_is_closed_before_the_next_opens(worker, model):
    open_at_close = []
    model.close = lambda: open_at_close.append(list(model.opened))
    worker.load("pear")
    ending(worker.load("fig"))
    assert open_at_close == [["pear"]]


def test_a_model_that_fails_to_close_is_not_kept(worker, model):
    model.close = lambda: 1 / 0
    worker.load("pear")
    assert ending(worker.load("fig")) == Failed("Unexpected ZeroDivisionError: division by zero")
    assert ending(worker.load("fig")) == Finished("stop")
    del model.close


@pytest.mark.parametrize("stage", ["will_load", "will_reply"])
def test_stop_ends_a_job_and_the_next_works(worker, model, stage):
    gate = Gate()
    getattr(model, stage)(gate)
    job = worker.reply("pear", REQUEST)
    assert gate.reached.wait(5)
    job.stop()
    assert ending(job) == Finished("cancelled")
    assert ending(worker.reply("pear", REQUEST)).reason == "stop"


def test_a_job_stopped_in_the_queue_never_starts(worker, model):
    gate = Gate()
    model.will_load(gate)
    worker.load("pear")
    waiting = worker.reply("pear", REQUEST)
    waiting.stop()
    gate.open()
    assert list(waiting.follow()) == [Finished("cancelled")]
    assert model.requests == []


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (DunnockError("No such model."), "No such model."),
        (MemoryError(), "ran out of memory"),
        (KeyError("pear"), "Unexpected KeyError"),
    ],
)
def test_a_failure_is_an_event_and_the_next_job_works(worker, model, error, message):
    model.will_reply("half", error)
    assert message in ending(worker.reply("pear", REQUEST)).message
    assert ending(worker.reply("pear", REQUEST)).reason == "stop"


def test_a_panic_in_native_code_does_not_end_the_thread():
    class PanicException(BaseException):
        pass

    reached = threading.Event()

    def panic(*_):
        reached.set()
        raise PanicException("index out of bounds")

    worker = Worker(panic)
    job = worker.load("pear")
    assert reached.wait(5)
    worker.close()
    assert job.drain() == [Failed("Unexpected PanicException: index out of bounds")]


def test_a_failure_to_record_fails_the_job(worker):
    def record(event):
        if isinstance(event, Finished):
            raise DunnockError("The disk is full.")

    assert ending(worker.reply("pear", REQUEST, record)) == Failed("The disk is full.")


def test_a_later_job_cancels_reading_ahead(worker, model):
    model.read_ahead_gate = Gate()
    worker.load("pear")
    ahead = worker.read_ahead(REQUEST)
    assert model.read_ahead_gate.reached.wait(5)
    assert ending(worker.reply("pear", REQUEST)).reason == "stop"
    assert ending(ahead) == Finished("cancelled")


def test_close_stops_the_reply_and_waits_for_its_record(worker, model):
    gate = Gate()
    model.will_reply("half", gate)
    recorded = []
    worker.reply("pear", REQUEST, recorded.append)
    assert gate.reached.wait(5)
    worker.close()
    assert recorded[-2:] == [Text("half"), Finished("cancelled")]


def borrowing(text):
    request = ChatRequest([{"role": "user", "content": text}])
    return lambda model, stop: model.reply(request, stop)


def test_a_reply_goes_ahead_of_jobs_that_give_way(worker, model):
    gate = Gate()
    model.will_load(gate)
    worker.load("pear")
    first, withdrawn, last = (worker.write_when_free(borrowing(text)) for text in "abc")
    worker.withdraw(withdrawn)
    worker.reply("pear", REQUEST)
    gate.open()
    assert ending(first).reason == ending(last).reason == "stop"
    assert [request.messages[0]["content"] for request in model.requests] == ["Hello", "a", "c"]


def test_many_threads_may_queue_jobs(worker, model):
    worker.load("pear")
    with ThreadPoolExecutor(8) as pool:
        endings = pool.map(lambda n: ending(worker.write_when_free(borrowing(str(n)))), range(200))
        assert {finished.reason for finished in endings} == {"stop"}
    assert len(model.requests) == 200


def test_a_job_that_comes_after_close_ends_at_once(worker):
    worker.close()
    assert worker.reply("pear", REQUEST).drain() == [Finished("cancelled")]
