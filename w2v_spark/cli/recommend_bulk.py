"""`recommend` as a job on Spark."""

from pathlib import Path
from typing import Any

from pydantic import Field

from w2v_spark.cli.bulk import JobSettings, bulk_job
from w2v_spark.settings.baskets import BasketSourceSettings
from w2v_spark.stages.apply.bulk import write_table
from w2v_spark.stages.apply.recommend import bought_with, complete_baskets
from w2v_spark.stages.baskets.grouping import with_baskets
from w2v_spark.stages.read.source import check_source, filter_rows, read_source


class RecommendSettings(JobSettings, BasketSourceSettings):
    k: int = Field(default=10, ge=1, le=10_000)
    popularity: float | None = Field(default=None, ge=0, le=2)


def recommend_in_bulk(model: str, config: Path | None, flags: dict[str, Any]) -> None:
    if flags.keys() & {"input", "table"}:
        flags = flags | {"baskets": True}
    settings = (
        RecommendSettings.from_file(config, **flags) if config else RecommendSettings(**flags)
    )
    has_baskets = not settings.model_fields_set.isdisjoint(BasketSourceSettings.model_fields)
    if has_baskets:
        check_source(settings)
    with bulk_job(model, settings, settings.input) as (spark, loaded, output):
        if has_baskets:
            baskets = with_baskets(filter_rows(read_source(spark, settings), settings), settings)
            table = complete_baskets(*baskets, loaded, settings.k, settings.popularity)
        else:
            table = bought_with(spark, loaded, settings.k, settings.popularity)
        write_table(table, output)
