"""What a run holds for its archives and URLs. A run on plain files imports none of their code."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.config.model import Config
from pipeline.profile import Profile
from pipeline.storage.store import Store

if TYPE_CHECKING:
    from pipeline.inputs.copies import Copies


class RunInputs(ExitStack):
    """For a `with` block, at whose end the copies are removed and the output is unlocked."""

    def __init__(
        self,
        config: Config,
        store: Store | None = None,
        shared: bool = False,
        tell: Callable[[str], None] = lambda message: None,
        warn: Callable[[str], None] | None = None,
    ) -> None:
        """With no `store`, nothing is written to the output folder. `shared` is for a shard."""
        super().__init__()
        self._config, self._store, self._shared, self._tell = config, store, shared, tell
        self._warn = warn or tell
        self._is_claimed = False
        self.paths: list[Path] = []
        """The paths that were searched, in the order in which they were given."""
        self.bare_folders: list[Path] = []
        """Those below them that lie beside profiles and hold none."""

    def claim(self) -> Store:
        """Lock the output folder, unless that was done for a copy. Until then it need not exist."""
        assert self._store is not None
        if not self._is_claimed:
            self.enter_context(self._store.claim(self._shared, self._warn))
            self._is_claimed = True
        return self._store

    @cached_property
    def copies(self) -> "Copies":
        from pipeline.inputs.copies import Copies

        return Copies(self._config, self, self.claim if self._store else None, self._tell)

    def make_ready(self, profiles: Sequence[Profile]) -> Sequence[Profile]:
        """The profiles as their tasks take them. The first call removes what none of them reads."""
        return self.copies.make_ready(profiles) if "copies" in vars(self) else profiles

    def forget_other_inputs(self) -> None:
        """Remove what earlier runs recorded of archives and URLs that this one was not given."""
        if "copies" in vars(self):
            self.copies.forget_other_inputs()
