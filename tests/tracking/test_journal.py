from trainshed.tracking.journal import Journal
from trainshed.tracking.runs import open_run


def test_a_torn_journal_and_a_repeated_delivery_double_nothing(project):
    run = open_run(project.name, "job", "title", {})
    journal = Journal(run, project.folder)
    journal.record({"loss": 0.5, "undefined": float("nan")}, 1)
    journal.deliver()
    with (project.folder / "metrics.jsonl").open("a") as stream:
        stream.write('["loss", 0.')
    resumed = Journal(open_run(project.name, "job", "title", {}), project.folder)
    for step in (1, 2):
        resumed.record({"loss": 0.25}, step)
    resumed.deliver()
    assert project.curve(run.id, "loss") == [(1, 0.5), (2, 0.25)]
    assert [list(found.data.metrics) for found in project.runs()] == [["loss"]]
