from concurrent.futures import ThreadPoolExecutor


def test_runs_that_are_pressed_at_once_are_each_created_once(project):
    flow = project.prefect("/flows/", {"name": project.name})["id"]
    deployment = project.prefect("/deployments/", {"name": project.name, "flow_id": flow})["id"]
    names = [f"run-{number:02}" for number in range(30)]
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(lambda name: project.prefect(f"/deployments/{deployment}/create_flow_run", {"name": name}), names)
        )
    created = project.prefect("/flow_runs/filter", {"deployments": {"id": {"any_": [deployment]}}})
    assert sorted(run["name"] for run in created) == names
