"""The histories that several of the engine's tests share, and ways to look at their problems."""

from kubetide.problems.engine import LIVE, Engine
from tests.problems.scenes import BACK_OFF, NEW, NO_CPU, NOT_READY, OLD, Scene, at, pod

DAY = 86_400
QUOTA = 'Error creating: pods "x" is forbidden: exceeded quota: compute, requested: cpu=1'


def states(problems):
    return [(each.cause, each.state.name) for each in problems]


def ongoing_in(engine, seconds):
    return [each for each in engine.problems(at(seconds)) if each.is_ongoing]


def oom_after_a_change():
    scene = Scene()
    scene.change(0, text="resources.limits.memory of app from 512Mi to 64Mi")
    for death in range(14):
        scene.oom(11 + death * 40, pod(NEW, death % 3), node=f"node-{death % 2}")
        scene.warn(12 + death * 40, "BackOff", pod(NEW, death % 3), BACK_OFF)
        if death == 0:
            scene.complete(20)
    return scene


def stalled_on_a_quota():
    scene = Scene()
    scene.change(0)
    for attempt in range(10):
        scene.warn(2**attempt, "FailedCreate", f"ReplicaSet/{NEW}", QUOTA)
    scene.warn(601, "RolloutStalled", "Deployment/web", "Rollout is stalled.")
    return scene


def mistyped_tag():
    scene = Scene()
    answer = 'Failed to pull image "app:1.O": rpc error: code = NotFound desc = not found'
    for time in (5, 20, 50):
        for number in range(2):
            scene.warn(time, "Failed", pod(NEW, number), answer)
            scene.warn(time, "Failed", pod(NEW, number), "Error: ErrImagePull")
        scene.note(time + 1, "BackOff", pod(), 'Back-off pulling image "app:1.O"')
        scene.warn(time + 1, "Failed", pod(), "Error: ImagePullBackOff")
    return scene


def failing_each_night():
    scene = Scene()
    for night in range(3):
        job, time = f"report-{30_000_000 + night * 1440}", night * DAY
        scene.warn(time, "FailedScheduling", f"Pod/{job}-bcdfg", NO_CPU)
        scene.start(time + 5, f"Pod/{job}-bcdfg")
        died = "Container app exited with code 3 (Error) after 2s."
        scene.warn(time + 10, "ContainerFailed", f"Pod/{job}-bcdfg", died)
        scene.warn(time + 20, "BackoffLimitExceeded", f"Job/{job}", "Job has reached the limit")
        saw = f"Saw completed job: {job}, condition: Failed"
        scene.note(time + 20, "SawCompletedJob", "CronJob/report", saw)
    return scene


def healthy_rollout():
    scene = Scene()
    scene.start(0, pod(NEW))
    for time in (3, 13, 23):
        scene.warn(time, "Unhealthy", pod(NEW), NOT_READY)
    scene.note(30, "Killing", pod(OLD), "Stopping container app")
    conflict = "Operation cannot be fulfilled: the object has been modified; please apply"
    scene.warn(30, "FailedToUpdateEndpoint", "Endpoints/web", conflict)
    scene.warn(35, "Unhealthy", pod(OLD), NOT_READY)
    return scene


def scale_up():
    scene = Scene()
    scene.warn(0, "FailedScheduling", pod(), NO_CPU)
    scene.warn(80, "InvalidDiskCapacity", "Node/node-9", "invalid capacity 0 on image filesystem")
    scene.note(90, "Scheduled", pod(), "Successfully assigned")
    scene.warn(91, "FailedCreatePodSandBox", pod(), "failed to setup network for sandbox")
    scene.note(105, "Started", pod(), "Started container app")
    scene.warn(106, "Unhealthy", pod(), NOT_READY)
    # The scheduler writes its last count minutes later.
    scene.warn(60, "FailedScheduling", pod(), NO_CPU)
    return scene


def drain():
    scene = Scene()
    scene.note(0, "Killing", pod(NEW, 0), "Stopping container app")
    scene.warn(0, "FailedScheduling", pod(NEW, 1), "0/1 nodes: 1 node(s) were unschedulable.")
    scene.warn(4, "Unhealthy", pod(NEW, 0), "Liveness probe failed: connection refused")
    scene.start(20, pod(NEW, 1))
    scene.note(60, "NodeNotReady", "Node/node-1", "Node node-1 status is now: NodeNotReady")
    scene.note(65, "RemovingNode", "Node/node-1", "Removing Node node-1 from Controller")
    return scene


HEALTHY = [healthy_rollout, scale_up, drain]
SCENES = [oom_after_a_change, stalled_on_a_quota, mistyped_tag, failing_each_night, *HEALTHY]


def stalled():
    scene = Scene()
    scene.change(0)
    scene.warn(600, "RolloutStalled", "Deployment/web", "Rollout is stalled.")
    return scene


def watched(scene):
    """What a watcher is sent, if the engine reports after each event."""
    engine, sent, now = Engine(LIVE), [], 0
    for record in scene.records():
        sent += engine.changes(now := max(now, record.end_time), keep_for=at(3600) - at(0))
        engine.add([record])
    return sent + engine.changes(now)
