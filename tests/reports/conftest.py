import pytest

import weatherbench
from tests import support
from tests.reports import synthetic_runs


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """A directory with the source, the recipe foggy.yaml, and the runs of the other fixtures."""
    directory = tmp_path_factory.mktemp("reports")
    synthetic_runs.write_source(directory / "source")
    support.write_text(directory / "foggy.yaml", synthetic_runs.RECIPE)
    return directory


@pytest.fixture(scope="session")
def open_foggy_suite(data_directory):
    return lambda **options: weatherbench.open_suite(
        data_directory / "foggy.yaml", data_directory / "source", **options
    )


@pytest.fixture(scope="session")
def runs(data_directory, open_foggy_suite):
    """Four read-only runs, named `synthetic_runs.NAMES_TO_ESCAPE`: the worst, the best, and two with equal recall."""
    suite, recalls = open_foggy_suite(), (0.25, 1.0, 0.7, 0.7)
    return [
        synthetic_runs.score_synthetic_run(suite, name, recall, data_directory / f"runs/{index}", seed=index)
        for index, (name, recall) in enumerate(zip(synthetic_runs.NAMES_TO_ESCAPE, recalls, strict=True))
    ]


@pytest.fixture(scope="session")
def evaluated_runs(data_directory):
    """Runs from `eval`, with galleries, latency and image quality: baseline, preprocessed, and without a detector."""
    suite = weatherbench.open_suite(data_directory / "foggy.yaml", support.write_kitti(data_directory / "kitti"))
    methods = [
        weatherbench.load_method(detector=support.BLOCKS, name="baseline"),
        weatherbench.load_method(preprocessor=synthetic_runs.brighten_image, detector=support.BLOCKS, name="_$x^$ <b>"),
        weatherbench.load_method(preprocessor="clahe", detector="none"),
    ]
    return weatherbench.evaluate_all(suite, methods, ssim=True, out=data_directory / "evaluated")
