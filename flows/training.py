"""From files that have changed to a verdict."""

from prefect.runtime import flow_run

from trainshed.cluster.nodes import calling_nodes
from trainshed.home import Home
from trainshed.result import Result
from trainshed.runs.job import interrupted_job, refile_jobs
from trainshed.runs.listing import Listing
from trainshed.runs.locks import Ticket
from trainshed.runs.outcomes import Skip
from trainshed.tasks.check import check
from trainshed.tasks.export import export
from trainshed.tasks.ingest import ingest, share_parsing
from trainshed.tasks.preprocess import preprocess
from trainshed.tasks.promote import promote
from trainshed.tasks.report import report
from trainshed.tasks.skip import skip
from trainshed.tasks.takeover import take_over
from trainshed.tasks.tidy import tidy
from trainshed.tasks.train import start_run, train
from trainshed.tasks.validate import validate


def run_training(listing: Listing, ticket: Ticket) -> Result:
    with calling_nodes(listing, ticket) as nodes:
        if nodes.wanted:
            share_parsing(listing, nodes.folder)
        refile_jobs(listing)
        if not Home.current().uses_own_mlflow():
            take_over(listing)
        job = interrupted_job(listing, str(flow_run.id)) or preprocess(check(ingest(listing)))
        if isinstance(job, Skip):
            return skip(job)
        with job.under_way(ticket):
            run = start_run(job)
            position = train(job, run, nodes)
            nodes.dismiss()
            model = export(job, position)
            judgement = validate(job, model, position)
            result = promote(job, run, position, judgement)
            report(job, run, position, judgement, result)
    tidy(job, run, result)
    return result
