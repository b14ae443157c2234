"""Arguments are checked in the engine's own thread only if no code of the host's can run."""

from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from agents_app import tool


class Size(Enum):
    SMALL = "small"


class Address(BaseModel):
    city: str


@pytest.mark.parametrize(
    ("hint", "default", "has_validators"),
    [
        (str, "", False),
        (list[int] | None, None, False),
        (dict[str, Literal["a", 1]], None, False),
        (list[Annotated[int, AfterValidator(abs)]], None, True),
        (Address | None, None, True),
        (Size, None, True),
        (Literal[Size.SMALL, "large"], None, True),
        (int, Field(default_factory=int), True),
    ],
)
def test_which_tools_may_call_their_authors_code(hint, default, has_validators):
    def order(count: int, value: hint = default) -> str:
        return ""

    assert tool(order).has_validators is has_validators
