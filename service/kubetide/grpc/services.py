"""kubetide's own services. Each method reads through the feed, which checks access."""

from kubetide.api.kubetide import v1
from kubetide.api.kubetide.argocd import v1 as argocd_v1
from kubetide.feed.argocd import ArgoCdEvents
from kubetide.feed.feed import Feed
from kubetide.grpc.calls import Service, streaming, unary


def feed_services(feed: Feed, argocd_namespace: str) -> list[Service]:
    events = {
        "WatchEvents": streaming(v1.WatchEventsRequest, feed.watch_events),
        "ListEvents": unary(v1.ListEventsRequest, feed.list_events),
        "SummarizeEvents": unary(v1.SummarizeEventsRequest, feed.summarize_events),
        "GetStatus": unary(v1.GetStatusRequest, feed.get_status),
    }
    argocd = ArgoCdEvents(feed, argocd_namespace)
    application = unary(argocd_v1.ApplicationResourceEventsQuery, argocd.of_application)
    application_set = unary(argocd_v1.ApplicationSetGetQuery, argocd.of_application_set)
    project = unary(argocd_v1.ProjectQuery, argocd.of_project)
    return [
        Service("kubetide.v1.EventService", events),
        Service("kubetide.argocd.v1.ApplicationService", {"ListResourceEvents": application}),
        Service(
            "kubetide.argocd.v1.ApplicationSetService", {"ListResourceEvents": application_set}
        ),
        Service("kubetide.argocd.v1.ProjectService", {"ListEvents": project}),
    ]
