import threading
import tracemalloc

import pytest

from engine.chat import budget
from engine.chat.template import ChatTemplate
from engine.errors import DunnockError
from engine.protocol import ChatRequest
from engine.stopping import StopFlag, Stopped

BIG = "{% set big = 'x' * 1000000 %}"
ENDLESS = "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"


def render(source, messages=({"role": "user", "content": "fig"},), stop=None):
    return ChatTemplate({"default": source}, {}).render(ChatRequest(messages), stop)


def doubling(start, step):
    return (
        f"{{% set ns = namespace(v={start}) %}}"
        f"{{% for i in range(99) %}}{{% set ns.v = {step} %}}{{% endfor %}}{{{{ ns.v | string }}}}"
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ messages[0].update(content='') }}", "unsafe"),
        ("\n{% for m in", "error on line 2"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        pytest.param("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "recursion", id="nested"),
        pytest.param("x" * 200_001, "longer than", id="long"),
    ],
)
def test_a_bad_template_gives_a_readable_error_and_leaves_the_history(source, message):
    messages = [{"role": "user", "content": "fig"}]
    with pytest.raises(DunnockError, match=f"chat template.*{message}"):
        render(source, messages)
    assert messages == [{"role": "user", "content": "fig"}]


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'x' * 10**9 }}",
        "{{ 10**9 * [1] }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 5 | round(-999999999) }}",
        "{{ 'x' | center(10**9) }}",
        "{{ 'x'.ljust(10**9) }}",
        "{{ 'x'.encode().zfill(10**9) }}",
        "{{ ('\n' * 99999) | indent(99999, blank=true) }}",
        "{{ ('\t' * 99999).expandtabs(99999) }}",
        "{{ [1] | batch(10**9, 0) | list }}",
        "{{ [[1]] | tojson(indent=10**9) }}",
        "{{ '%999999999s' % 'x' }}",
        "{{ '%*s' | format(10**9, 'x') }}",
        "{{ '{:999999999}'.format('x') }}",
        "{{ '{:{}}'.format('x', 10**9) }}",
        "{{ strftime_now('%999999999Y') }}",
        BIG + "{{ ('{0}' * 999).format(big) }}",
        BIG + "{{ big.replace('x', big) }}",
        BIG + "{{ big | replace(new=big, old='x') }}",
        BIG + "{{ big.join(big) }}",
        BIG + "{{ range(999) | join(big) }}",
        BIG + "{{ range(999) | map('string') | map('center', 999999) | list }}",
        BIG + "{% for i in range(999) %}{{ big }}{% endfor %}",
        BIG + "{% set s %}{% for i in range(999) %}{{ big }}{% endfor %}{% endset %}",
        doubling("'x'", "ns.v + ns.v"),
        doubling("'x'", "ns.v ~ ns.v"),
        doubling("'x' * 99999", "[ns.v, ns.v]"),
        doubling("'x' * 99999", "dict(a=ns.v, b=ns.v)"),
        doubling("3", "ns.v * ns.v"),
        BIG + "{% macro m() %}{{ m(varargs, varargs) }}{% endmacro %}{{ m(big) }}",
    ],
)
def test_a_huge_value_is_refused_before_it_is_made(source):
    tracemalloc.start()
    try:
        with pytest.raises(DunnockError, match=r"characters|large"):
            render(source)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 40 * 2**20


def test_many_large_values_are_refused(monkeypatch):
    monkeypatch.setattr(budget, "MAX_MEMORY_GROWTH", 16 * 2**20)
    source = "{% macro m(s) %}{{ m(s[1:]) }}{% endmacro %}{{ m('x' * 7000000) }}"
    with pytest.raises(DunnockError, match="MB of memory"):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        ENDLESS,
        ENDLESS.replace("b in r", "b in r if false"),
        "{% macro m(n) %}{% if n %}{{ m(n - 1) ~ m(n - 1) }}{% endif %}{% endmacro %}{{ m(50) }}",
    ],
)
def test_a_template_that_would_not_end_is_stopped(source, monkeypatch):
    monkeypatch.setattr(budget, "MAX_SECONDS", 0.1)
    with pytest.raises(DunnockError, match=r"more than 0\.1 seconds"):
        render(source)


def test_stop_interrupts_a_template():
    stop = StopFlag()
    threading.Timer(0.05, stop.set).start()
    with pytest.raises(Stopped):
        render(ENDLESS, stop=stop)


def test_a_long_message_is_within_the_budget():
    source = "{{ messages[0].content.strip('\n') | replace('a', 'bb') | tojson | indent(4) }}"
    assert render(source, [{"content": "a " * 500_000}]) == f'"{"bb " * 500_000}"'
