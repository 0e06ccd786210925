"""From files that have changed to a verdict."""

from prefect.runtime import flow_run

from trainshed.cluster.nodes import calling_nodes
from trainshed.home import Home
from trainshed.result import Result
from trainshed.runs.job import interrupted_job, refile_jobs
from trainshed.runs.listing import Listing
from trainshed.runs.locks import RunLock
from trainshed.runs.outcomes import Skip
from trainshed.tasks.pipeline.check import check
from trainshed.tasks.pipeline.export import export
from trainshed.tasks.pipeline.ingest import ingest, share_parsing
from trainshed.tasks.pipeline.preprocess import preprocess
from trainshed.tasks.pipeline.promote import promote
from trainshed.tasks.pipeline.refit import refit
from trainshed.tasks.pipeline.report import report
from trainshed.tasks.pipeline.skip import skip
from trainshed.tasks.pipeline.takeover import take_over
from trainshed.tasks.pipeline.tidy import tidy
from trainshed.tasks.pipeline.train import start_run, train
from trainshed.tasks.pipeline.validate import validate


def run_training(listing: Listing, run_lock: RunLock) -> Result:
    with calling_nodes(listing, run_lock) as nodes:
        if nodes.wanted:
            share_parsing(listing, nodes.folder)
        refile_jobs(listing)
        if not Home.current().uses_own_mlflow():
            take_over(listing)
        job = interrupted_job(listing, str(flow_run.id)) or preprocess(check(ingest(listing)))
        if isinstance(job, Skip):
            return skip(job)
        with job.under_way():
            run = start_run(job, run_lock)
            trained = refit(job, run, nodes, train(job, run, nodes))
            nodes.dismiss()
            model, position = export(job, trained), trained.position
            judgement = validate(job, model, trained)
            result = promote(job, run, position, judgement)
            report(job, run, trained, judgement, result)
    tidy(job, run, result)
    return result
