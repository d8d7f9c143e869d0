"""The container that a role asks for. docs/reference/containers.md explains each key."""

from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator


class RoleContainer(BaseModel):
    # No option of the engine may pass for an image.
    image: str | None = Field(None, pattern=r"^\w[\w./:@+-]*$", description="An image's name.")
    build: str | None = Field(None, min_length=1, description="A folder with a Dockerfile.")
    cpus: float | None = Field(None, ge=0.01, le=100_000)
    memory_mb: int | None = Field(None, ge=6, le=100_000_000)
    network: Literal["none", "default", "host"] = "none"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.image is None) == (self.build is None):
            raise ValueError("needs either image or build")
        return self
