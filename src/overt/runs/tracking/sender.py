"""A script that logs the `TrackedResult` on its stdin to the tracker that its argument names.

Its last line of output says where the result went, or else why it failed.
"""

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

_OF_ANOTHER_WANDB_RUN = (
    *("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_RESUME"),
    *("WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_LAUNCH"),
)
_NOT_IN_MLFLOW_NAMES = re.compile(r"[^\w/. -]|(?<![^/])[/.]")


def to_wandb(result: dict[str, Any]) -> str:
    for variable in _OF_ANOTHER_WANDB_RUN:
        os.environ.pop(variable, None)
    import wandb

    configured = wandb.setup().settings
    with wandb.init(
        id=result["id"],
        resume="allow",
        project=configured.project or "overt",
        name=configured.run_name or result["name"],
        job_type=configured.run_job_type or "eval",
        config=result["settings"],
        allow_val_change=True,
        # These would describe this script, and not the run.
        settings=wandb.Settings(
            console="off", save_code=False, x_disable_meta=True, x_disable_stats=True
        ),
    ) as run:
        if not result["metrics"].keys() <= dict(run.summary.items()).keys():  # Else resumed.
            run.log(result["metrics"])
        if run.disabled:
            return "nowhere, as its mode is disabled"
        return f"offline, in {Path(run.dir).parent}" if run.offline else str(run.url)


def to_mlflow(result: dict[str, Any]) -> str:
    """Log a run of its own, as MLflow's parameters cannot change. A parent gets the scores too."""
    parent_id = result["parent"] or os.environ.get("MLFLOW_RUN_ID")
    os.environ.pop("MLFLOW_RUN_ID", None)
    # With MLflow's own number of tries, the time limit would end this before it names the cause.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    import mlflow

    parent = mlflow.get_run(parent_id) if parent_id else None
    if parent:
        mlflow.set_experiment(experiment_id=parent.info.experiment_id)
    earlier = mlflow.search_runs(
        filter_string=f"tags.overt_id = '{result['id']}'", output_format="list"
    )
    metrics = {_mlflow_name(name): value for name, value in result["metrics"].items()}
    params = {_mlflow_name(name): _as_text(value) for name, value in result["settings"].items()}
    with mlflow.start_run(
        run_id=earlier[0].info.run_id if earlier else None,
        run_name=None if earlier else result["name"],
        parent_run_id=None if earlier else parent_id,
        tags={"overt_id": result["id"], "mlflow.source.name": "overt"},
        log_system_metrics=False,
    ) as run:
        mlflow.log_params({k: v for k, v in params.items() if k not in run.data.params})
        lacking = {k: v for k, v in metrics.items() if k not in run.data.metrics}
        if parent and lacking:
            step = max((metric.step for metric in parent.to_proto().data.metrics), default=0)
            mlflow.log_metrics(metrics, step=step, run_id=parent_id)
        mlflow.log_metrics(lacking)
    return f"the run {run.info.run_id} in {mlflow.get_tracking_uri()}"


def _mlflow_name(name: str) -> str:
    """Spell what MLflow refuses, and keep `C#` apart from `C+`: `pass_at_1`, `C_23_`."""
    return _NOT_IN_MLFLOW_NAMES.sub(lambda sign: f"_{ord(sign[0]):x}_", name.replace("@", "_at_"))


def to_tensorboard(result: dict[str, Any]) -> str:
    """Replace the events in the run's own folder."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from tensorboard.plugins.scalar.summary_v2 import scalar_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    folder = Path(result["folder"], "tensorboard")
    outdated = list(folder.glob("events.out.tfevents.*"))
    hparams = {
        name: value if isinstance(value, int | float) else _as_text(value)
        for name, value in result["settings"].items()
    }
    scalars = (scalar_pb(name, value) for name, value in result["metrics"].items())
    writer = EventFileWriter(str(folder))
    for summary in (hparams_pb(hparams, trial_id=result["id"]), *scalars):
        writer.add_event(Event(wall_time=time.time(), summary=summary))
    writer.close()
    for path in outdated:
        path.unlink()
    return str(folder)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


if __name__ == "__main__":
    send = {"wandb": to_wandb, "mlflow": to_mlflow, "tensorboard": to_tensorboard}[sys.argv[1]]
    try:
        print(send(json.load(sys.stdin)))
    except Exception as error:
        print(f"{type(error).__name__}:", *str(error).split())
        sys.exit(1)
