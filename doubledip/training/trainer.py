"""The training loop, which resumes exactly where it stopped."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from doubledip.errors import TrainingDiverged
from doubledip.keys import key, seed_of
from doubledip.models.network import Network, State
from doubledip.training.descent import Descent, cross_entropy
from doubledip.training.features import Features
from doubledip.training.learner import Learner, Task, to_cpu
from doubledip.training.momentum import Momentum
from doubledip.training.recipe import Recipe
from doubledip.training.session import Session

WARM_UP = 0.1
#: A mean cross-entropy beyond this is as good as infinite.
MAX_LOSS = 1e8


@dataclass(frozen=True)
class Fitted:
    state: State
    #: For each epoch, `train_loss` (cross-entropy with the targets) and `train_acc` (percent).
    curve: dict[str, list[float]]
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass
class Trainer:
    """Trains models on any subsets of one set of records, which pass through the frozen trunk once."""

    network: Network
    images: np.ndarray
    labels: Tensor
    groups: np.ndarray | None
    recipe: Recipe
    session: Session
    #: The records of all the tasks to come, added up, against which progress is measured.
    work: float

    def __post_init__(self) -> None:
        self.features = Features(self.network, self.images, self.session)
        self._done = 0.0

    def train(self, tasks: Sequence[Task], descent: Descent | None = None) -> list[Fitted]:
        descent = descent or Descent(self.network, self.recipe)
        fitted: dict[int, Fitted] = {}
        for members, name in self._teams(tasks, descent):
            team = [tasks[member] for member in members]
            if (kept := self.session.load(name)) is None:
                states, curves = self._descend(name, team, descent)
                kept = {part: torch.stack([state[part] for state in states]) for part in states[0]}
                kept["curves"] = curves
                if len(fitted) + len(team) < len(tasks):
                    self.session.save(name, kept)
            for place, member in enumerate(members):
                loss, accuracy = kept["curves"][:, :, place].T.tolist()
                state = {part: tensor[place] for part, tensor in kept.items() if part != "curves"}
                state = state if len(team) == 1 else to_cpu(state)
                fitted[member] = Fitted(state, {"train_loss": loss, "train_acc": accuracy})
            self._finish(team)
        return [fitted[member] for member in range(len(tasks))]

    def consult(self, teachers: Sequence[Task], rows: Tensor, recipe: Recipe) -> Tensor:
        """Train `teachers` and keep only their logits [T, len(rows), C] for `rows`."""
        descent = Descent(self.network, recipe)
        logits = torch.empty(len(teachers), len(rows), self.network.architecture.classes)
        for members, name in self._teams(teachers, descent):
            team = [teachers[member] for member in members]
            if (kept := self.session.load(name)) is None:
                predict = self.network.after_trunk(self._descend(name, team, descent)[0])
                batches = rows.split(1024 if self.network.head_only else self.session.batch)
                kept = {"logits": torch.cat([predict(self.features[batch]).cpu() for batch in batches], 1)}
                self.session.save(name, kept)
            logits[members] = kept["logits"]
            self._finish(team)
        return logits

    def _teams(self, tasks: Sequence[Task], descent: Descent) -> Iterator[tuple[list[int], str]]:
        """The tasks that can take their steps together, with a name for their checkpoint."""
        size = descent.heads_at_once if self.network.head_only else 1
        steps = [descent.steps(len(task.rows)) for task in tasks]
        for count in sorted(set(steps)):
            alike = [member for member in range(len(tasks)) if steps[member] == count]
            for start in range(0, len(alike), size):
                members = alike[start : start + size]
                yield members, key([(tasks[member].seed, tasks[member].rows.tolist()) for member in members])

    def _finish(self, team: list[Task]) -> None:
        self._done += sum(len(task.rows) for task in team)
        self.session.advance(min(1.0, self._done / self.work))

    @torch.enable_grad()
    def _descend(self, name: str, team: list[Task], descent: Descent) -> tuple[list[State], Tensor]:
        """The trained states, and the loss and accuracy [epochs, 2, M]."""
        recipe, device = descent.recipe, self.network.device
        learner = Learner(self.network, self.features, team, descent.adapts)
        descent.start(learner, team)
        steps = descent.steps(len(team[0].rows))
        optimizer = Momentum(learner, descent.paces(steps), recipe.momentum)
        rows = pad_sequence([task.rows for task in team], True).to(device)
        targets = pad_sequence([task.targets for task in team], True).to(device)
        labels, model = self.labels.to(device), torch.arange(len(team), device=device)[:, None]
        curves = torch.zeros(recipe.epochs, 2, len(team), device=device)
        live = {**learner.changing(), **optimizer.buffers, "curves": curves}
        taken = self._restore(name, live)
        for epoch in range(taken // steps, recipe.epochs):
            batches = descent.batches(team, epoch)
            for step in range(taken % steps, steps):
                places = batches[step].to(device)
                weights = (places >= 0) / (places >= 0).sum(1, keepdim=True).clamp(min=1)
                places = places.clamp(min=0)
                batch, wanted = rows[model, places], targets[model, places]
                logits = descent.backward(learner, batch, wanted, weights, epoch, step)
                optimizer.step(_schedule((taken + 0.5) / (steps * recipe.epochs)))
                curves[epoch, 0] += cross_entropy(logits.log_softmax(-1), wanted, weights) / steps
                curves[epoch, 1] += ((logits.argmax(-1) == labels[batch]) * weights).sum(1) * 100 / steps
                taken += 1
                if self.session.due():
                    marks = {"team": torch.tensor(seed_of(name)), "taken": torch.tensor(taken)}
                    self.session.save("running", to_cpu(live) | marks)
            _require(bool((curves[epoch, 0] < MAX_LOSS).all()), f"the loss blew up in epoch {epoch + 1}")
            records = sum(len(task.rows) for task in team) * (epoch + 1) / recipe.epochs
            self.session.advance(min(1.0, (self._done + records) / self.work))
        states = learner.states()
        finite = all(tensor.float().norm().isfinite() for state in states for tensor in state.values())
        _require(finite, "the weights blew up")
        return states, curves.cpu()

    def _restore(self, name: str, live: State) -> int:
        """Put this team's checkpoint, if there is one, into `live`, and return the steps it had taken."""
        kept = self.session.load("running")
        if kept is None or int(kept["team"]) != seed_of(name):
            return 0
        for part, tensor in live.items():
            tensor.copy_(kept[part])
        return int(kept["taken"])


def _schedule(progress: float) -> float:
    if progress < WARM_UP:
        return progress / WARM_UP
    return (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


def _require(sound: bool, otherwise: str) -> None:
    if not sound:
        raise TrainingDiverged(f"training diverged: {otherwise}; lower training.lr")
