"""New events are checked as the rows of a table are."""

from trainshed.kinds.table.screening import TableScreening

EventsScreening = TableScreening
