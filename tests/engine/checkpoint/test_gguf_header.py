import io
import struct
import tracemalloc
from contextlib import suppress

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.architectures.registry import select_architecture
from engine.checkpoint.gguf.fields import LongArray
from engine.checkpoint.gguf.header import parse_header, read_header, read_list
from engine.checkpoint.opening import open_checkpoint
from engine.errors import DunnockError
from tests.support.gguf_files import GGUF, QUANTIZED, rewritten

HUGE = 2**62


def header(tensors=0, keys=1, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def named(name, layout, *values):
    return struct.pack(f"<Q{len(name)}s{layout}", len(name), name, *values)


def test_it_reads_what_the_gguf_package_reads():
    ours, theirs = read_header(QUANTIZED), gguf.GGUFReader(QUANTIZED)
    assert ours.metadata == {
        key: field.contents() for key, field in theirs.fields.items() if not key.startswith("GGUF.")
    }
    assert {name: (t.encoding, t.offset, t.size) for name, t in ours.tensors.items()} == {
        t.name: (t.tensor_type.name, t.data_offset, t.n_bytes) for t in theirs.tensors
    }


def test_a_long_list_is_decoded_only_on_request(tmp_path):
    lists = {"words": [f"größe {n}" for n in range(30000)], "numbers": list(range(2000))}
    path = rewritten(GGUF / "llama.gguf", tmp_path / "a.gguf", lists)
    metadata = read_header(path).metadata
    assert isinstance(metadata["words"], LongArray)
    assert {key: read_list(path, metadata[key]) for key in lists} == lists


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"PK\3\4", "not a GGUF file"),
        (header(version=3 << 24), "version"),
        (header(tensors=HUGE), "claims"),
        (header(keys=HUGE), "claims"),
        (header() + struct.pack("<Q", HUGE), "past its end"),
        (header() + named(b"k", "IQ", 8, 2**30), "longer than"),
        (header() + named(b"k", "IIQ", 9, 8, HUGE), "more than"),
        (header() + named(b"k", "IIQ", 9, 9, 1), "unknown type 9"),
        (header() + named(b"k", "I", 77), "unknown type 77"),
        (header() + named(b"general.alignment", "II", 4, 0), "alignment"),
        (header(1, 0) + named(b"t", "I", 2**31), "dimensions"),
        (header(1, 0) + named(b"t", "IQIQ", 1, HUGE, 0, 0), "tensor t runs past"),
        (header(1, 0) + named(b"t", "IQIQ", 1, 33, 2, 0), r"shape \[33\]"),
        (header(2, 0) + 2 * named(b"t", "IQIQ", 1, 1, 0, 0), "same name"),
    ],
)
def test_nonsense_in_a_large_file_is_refused_in_little_memory(start, message):
    stream = io.BytesIO(start.ljust(2**20, b"\0"))
    tracemalloc.start()
    try:
        with pytest.raises(DunnockError, match=message):
            parse_header(stream, 2**40, "a.gguf")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@given(st.integers(0, 6000) | st.integers(0, (GGUF / "qwen3_5.gguf").stat().st_size - 33))
def test_a_file_cut_anywhere_is_refused(length):
    data = (GGUF / "qwen3_5.gguf").read_bytes()[:length]
    with pytest.raises(DunnockError, match="truncated"):
        parse_header(io.BytesIO(data), length, "a.gguf")


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(GGUF.glob("[!q]*.gguf")) + sorted(GGUF.glob("qwen*.gguf"))), st.data()
)
def test_a_damaged_header_opens_or_is_refused(tmp_path_factory, source, data):
    damaged = bytearray(source.read_bytes())
    end = min((t.offset for t in read_header(source).tensors.values()), default=len(damaged))
    place = data.draw(st.randoms(use_true_random=False)).randrange(end)
    damaged[place] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.getbasetemp() / "damaged.gguf"
    path.write_bytes(damaged)
    checkpoint = open_checkpoint(path)
    with suppress(DunnockError):
        checkpoint.tokenizer()
    with suppress(DunnockError):
        graph = select_architecture(checkpoint.config).graph(checkpoint.config, "float")
        for tensor in graph.tensors:
            assert checkpoint.weights.find(tensor).read().shape == tensor.shape
