from tests.reports.conftest import data_directory, evaluated_runs, open_foggy_suite, runs

__all__ = ["data_directory", "evaluated_runs", "open_foggy_suite", "runs"]
