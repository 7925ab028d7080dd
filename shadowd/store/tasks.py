"""What the log says of background tasks."""

from dataclasses import dataclass, field, replace

from shadowd.jsonbytes import Json
from shadowd.protocol.methods import TaskState


@dataclass(frozen=True)
class TaskRecord:
    command: str
    started_at: int
    state: TaskState = "running"
    exit_code: int | None = None
    told: bool = False


@dataclass
class TaskHistory:
    """A fold over the log. An entry that is applied twice in a row counts once."""

    tasks: dict[str, TaskRecord] = field(default_factory=dict)

    def apply(self, entry: Json) -> None:
        kind = entry.get("kind")
        if kind == "task_start":
            self.tasks[entry["id"]] = TaskRecord(entry["command"], entry["started_at"])
        elif kind == "task_end":
            # Its start is missing if the disk was full then. The id must stay taken.
            task = self.tasks.get(entry["id"], TaskRecord("", 0, told=True))
            told = task.told or entry.get("told", False)
            self.tasks[entry["id"]] = replace(
                task, state=entry["state"], exit_code=entry["exit_code"], told=told
            )
        for task_id in entry.get("tasks_told", ()):
            if task_id in self.tasks:
                self.tasks[task_id] = replace(self.tasks[task_id], told=True)
