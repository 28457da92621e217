"""`edgegmm compile`: fill the kernel cache ahead of the daemon's first start."""

from collections.abc import Iterable

from tqdm import tqdm

from edgegmm.daemon.compile_progress import CompileProgress, observe_compilation
from edgegmm.daemon.kernel_warmup import run_warmup
from edgegmm.settings.schema.model import ModelSettings

BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"


def run_compile(models: Iterable[ModelSettings]) -> None:
    for model in dict.fromkeys(models):
        function_count = _compile_model(model)
        outcome = f"compiled {function_count} functions" if function_count else "already cached"
        print(f"{model.algorithm} kernels: {outcome}", flush=True)


def _compile_model(model: ModelSettings) -> int:
    """Return the number of functions compiled. Progress is a bar on a terminal, and log lines otherwise."""
    with tqdm(desc=f"{model.algorithm} kernels", total=100, bar_format=BAR_FORMAT, leave=False, disable=None) as bar:
        progress = CompileProgress(model.algorithm, log_steps=bool(bar.disable))

        def update_bar() -> None:
            progress.count_function()
            bar.update(progress.percent - bar.n)

        with observe_compilation(update_bar):
            run_warmup(model)
    return progress.function_count
