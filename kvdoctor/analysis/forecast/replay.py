"""Putting a saved history through the forecaster as the agent would have met it: one reading at a time."""

from collections.abc import Iterable, Iterator

from kvdoctor.analysis.forecast.outlook import Forecast, Outlook, forecast_usage
from kvdoctor.analysis.forecast.readings import continue_usage
from kvdoctor.model import Origin, Reading, Resource, Usage
from kvdoctor.model.usage import HistoryRow


def replay(rows: Iterable[HistoryRow], horizon: float, cap: float | None = None) -> Iterator[Forecast]:
    """One verdict a row. A row with no reading repeats the one before."""
    earlier, verdict = None, Forecast(Outlook.LEARNING)
    for row in rows:
        if row.used is not None:
            usage = Usage(Resource.CONTAINER_MEMORY, Origin(""), row.limit, [Reading(row.time, row.used)], cap=cap)
            usage.shared, usage.expiry = row.shared, row.expiry
            if earlier:
                continue_usage(usage, earlier, verdict, horizon)
            earlier, verdict = usage, forecast_usage(usage, horizon)
        yield verdict
