"""Chunked and parallel decoding gives the same columns and the same errors as decoding a whole results file."""

import gzip
import json
import sys

import numpy as np
import pytest

from weatherbench.errors import UserError
from weatherbench.metrics import results_file
from weatherbench.metrics.results_file import prefetch_results, read_results
from weatherbench.utils import serialization

ROWS = [
    {"image_id": index * 7 % 31, "category_id": index % 3, "bbox": [index / 3, 1, 2.5, 1e-7], "score": 1 / (index + 1)}
    for index in range(200)
]


@pytest.fixture(params=[1, 3], ids=["chunks", "workers"])
def path(request, monkeypatch, tmp_path):
    monkeypatch.setattr(results_file, "CHUNK_BYTES", 500)
    monkeypatch.setattr(results_file, "MIN_WORKER_BYTES", 2_000)
    monkeypatch.setattr(results_file, "get_cpu_count", lambda: request.param)
    return tmp_path / "results.json"


def assert_columns_equal(columns, rows):
    image_keys = [(row["image_id"], row.get("file_name", "")) for row in rows]
    assert columns.image_keys.values == list(dict.fromkeys(image_keys))
    assert [columns.image_keys.values[code] for code in columns.image_keys.codes] == image_keys
    assert np.take(columns.category_ids.values, columns.category_ids.codes).tolist() == [
        row["category_id"] for row in rows
    ]
    assert columns.score.tolist() == [row["score"] for row in rows]
    assert columns.xywh.tolist() == [row["bbox"] for row in rows]


@pytest.mark.parametrize(("indent", "encoding"), [(None, "utf-8"), (2, "utf-8-sig")])
def test_array_is_decoded_in_parts(path, monkeypatch, indent, encoding):
    rows = [row | {"file_name": f"é{row['image_id']}.jpg"} for row in ROWS]
    path.write_text(json.dumps(rows, indent=indent, ensure_ascii=False) + "\n", encoding)
    monkeypatch.delattr(results_file, "_decode_whole_file")
    if results_file.get_cpu_count() > 1:
        monkeypatch.delattr(results_file, "_decode_items")  # the workers have their own
    assert_columns_equal(read_results(path), rows)


@pytest.mark.parametrize("field", [{"note": "}, {" * 20}, {"parts": [ROWS[0]] * 5}])
def test_separator_inside_a_detection_does_not_split_it(path, field):
    path.write_text(json.dumps([row | field for row in ROWS]))
    assert_columns_equal(read_results(path), ROWS)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (b'"high"', r"got `str` - at `\$\[199\].score`"),
        (b"0.005,", r"results.json, line 200: JSON is malformed"),
        (b'0.005, "note": "\xff"', "is not UTF-8 text"),
    ],
)
def test_error_has_its_position_in_the_whole_file(path, replacement, message):
    data = json.dumps(ROWS).replace("}, {", "},\n{").encode()
    path.write_bytes(data.replace(b"0.005}", replacement + b"}"))
    with pytest.raises(UserError, match=message):
        read_results(path)


def test_file_is_decoded_if_no_worker_can_start(path, monkeypatch):
    path.write_text(json.dumps(ROWS))
    monkeypatch.setattr(sys, "executable", str(path.with_name("missing")))
    assert_columns_equal(read_results(path), ROWS)


def test_missing_file_is_reported_only_when_its_content_is_requested(path):
    with prefetch_results(path) as wait_for_results, pytest.raises(UserError, match="Cannot read"):
        wait_for_results()


def test_size_limit_applies_before_and_after_decompression(tmp_path, monkeypatch):
    path, compressed_path = tmp_path / "results.json", tmp_path / "results.json.gz"
    with path.open("wb") as file:
        file.truncate(serialization.MAX_JSON_BYTES + 1)
    with pytest.raises(UserError, match="past the limit of 2,048 MB"):
        read_results(path)
    compressed_path.write_bytes(gzip.compress(b"[" + b" " * (2 << 20) + b"]"))
    assert len(read_results(compressed_path).score) == 0
    monkeypatch.setattr(serialization, "MAX_JSON_BYTES", 1 << 20)
    with pytest.raises(UserError, match="decompresses to more than the limit of 1 MB"):
        read_results(compressed_path)


def test_output_of_a_startup_hook_does_not_corrupt_the_results(path, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Initializing site', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    path.write_text(json.dumps(ROWS))
    assert_columns_equal(results_file.read_results(path), ROWS)
