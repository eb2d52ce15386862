"""Loads a vision model of Hugging Face Transformers without running its repository's code."""

import os
from pathlib import Path
from typing import Any

from weatherbench.errors import UserError, import_extra
from weatherbench.utils.plugins import wrap_external_errors


def load_pretrained(repository: str, auto_class: str, kind: str) -> tuple[str, Any, Any]:
    """Load `repository`, a Hub id or a directory, with the Transformers class named `auto_class`.

    Return a name without the user's directories, the image processor, and the float32 model. Error messages call the
    model a `kind`.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    transformers = import_extra("transformers", "hf")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with wrap_external_errors(f"Loading hf:{repository}"):
        processor = transformers.AutoImageProcessor.from_pretrained(repository, trust_remote_code=False)
        model, loading_info = getattr(transformers, auto_class).from_pretrained(
            repository, trust_remote_code=False, output_loading_info=True
        )
    if missing_keys := sorted(loading_info["missing_keys"]):  # Transformers would fill them at random
        raise UserError(
            f"hf:{repository} is not a whole {kind}: it lacks {len(missing_keys)} weights, such as {missing_keys[0]}."
        )
    return Path(repository).resolve().name if Path(repository).is_dir() else repository, processor, model.float()
