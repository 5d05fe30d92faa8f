"""The catalogue: machines, and what they have cost over time."""

from datetime import date
from typing import ClassVar

from tracker.store.tables.base import MaybeInt, MaybeReal, Real, Table


class Instance(Table, table=True):
    """What the user says of a machine is a row of its own, which outranks the shipped one."""

    __tablename__ = "instances"
    __mapper_args__: ClassVar = {"primary_key": ["instance_type", "shipped"]}

    instance_type: str
    shipped: bool
    provider: str | None
    vcpus: MaybeInt
    memory_gib: MaybeReal
    cpu_model: str | None
    gpus: MaybeReal
    gpu_name: str | None
    gpu_memory_gib: MaybeReal
    network_gbps: MaybeReal


class Price(Table, table=True):
    __tablename__ = "prices"
    __mapper_args__: ClassVar = {"primary_key": ["instance_type", "price_date", "spot", "shipped"]}

    instance_type: str
    price_date: date
    spot: bool
    shipped: bool
    usd_per_hour: Real
    region: str | None
    source: str | None
