"""Reading surveys: scan events with coordinates, wide and long CSV, and Mannheim traces."""

from mobstream.intake.survey.draft import NO_READING, NO_STRENGTH
from mobstream.intake.survey.formats import read_survey, read_survey_with_names
from mobstream.intake.survey.wide import OTHER_COLUMN

__all__ = ["NO_READING", "NO_STRENGTH", "OTHER_COLUMN", "read_survey", "read_survey_with_names"]
