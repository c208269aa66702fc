"""What the backend tells the user: each thing once, however many graphs it is true of."""

import logging
from collections.abc import Callable

_ADVICE_ON_SHAPES = " To build only once, give the shapes."


class Notices:
    def __init__(self, said: set[str], log: Callable[[str], object] | None) -> None:
        self._said, self._log = said, log

    def say(self, message: str) -> None:
        logger = logging.getLogger("tenon")
        if message.endswith(_ADVICE_ON_SHAPES):
            # Building for new sizes is what torch.compile is expected to do.
            (self._log or logger.info)(message.removesuffix(_ADVICE_ON_SHAPES))
        elif message not in self._said:
            self._said.add(message)
            (self._log or logger.warning)(message)

    def left_to_pytorch(self, what: str, why: str) -> None:
        self.say(f"PyTorch runs {what}: {why}")
