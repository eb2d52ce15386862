"""Two-column CSV files of image ids and values."""

import pytest

from tests.support import write_text
from weatherbench import UserError
from weatherbench.utils.serialization import read_id_table


@pytest.mark.parametrize("header", ["", "id,value\n"])
@pytest.mark.parametrize("expected", [{"a": "0.5", "b": "1e-2"}, {"a": "drive", "b": "drive"}])
def test_the_first_row_is_kept_if_it_is_data(header, expected):
    content = header + "".join(f"{image_id},{value}\n" for image_id, value in expected.items())
    assert read_id_table(write_text("table.csv", content)) == expected


def test_an_id_with_two_values_is_refused():
    with pytest.raises(UserError, match="line 4: 'a' has both '1' and '2'"):
        read_id_table(write_text("table.csv", "id,value\na,1\na,1\na,2\n"))
