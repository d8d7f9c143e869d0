"""The rows that a card scored its kernels on. It keeps them as an artifact, for predictions."""

from pydantic import BaseModel

from workers.kernels.data.datasets import Dataset

ARTIFACT = "training-data.json"


class TrainingData(BaseModel):
    dataset: Dataset
    # Empty if the noise is fitted.
    fixed_noises: list[float] = []
