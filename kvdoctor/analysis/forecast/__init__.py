"""Time to exhaustion of anything with a limit. docs/forecast.md explains the method."""

from kvdoctor.analysis.forecast.outlook import Forecast, Outlook, forecast_usage
from kvdoctor.analysis.forecast.readings import continue_usage

__all__ = ["Forecast", "Outlook", "continue_usage", "forecast_usage"]
