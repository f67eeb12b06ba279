"""What Spark's own listeners count."""

from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession


def measure_shuffle_bytes(spark: SparkSession, work: Callable[[], object]) -> int:
    context: Any = spark.sparkContext._jsc.sc()

    def read_total_bytes() -> int:
        context.listenerBus().waitUntilEmpty()
        return int(context.statusStore().executorSummary("driver").totalShuffleWrite())

    before = read_total_bytes()
    work()
    return read_total_bytes() - before
