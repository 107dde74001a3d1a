"""kubetide's own services. Each method is one of the feed's, which checks access."""

from kubetide.api.kubetide import v1
from kubetide.feed.feed import Feed
from kubetide.grpc.calls import Service, streaming, unary


def feed_services(feed: Feed, argocd_namespace: str) -> list[Service]:
    events = {
        "WatchEvents": streaming(v1.WatchEventsRequest, feed.watch_events),
        "ListEvents": unary(v1.ListEventsRequest, feed.list_events),
        "SummarizeEvents": unary(v1.SummarizeEventsRequest, feed.summarize_events),
        "GetStatus": unary(v1.GetStatusRequest, feed.get_status),
    }
    return [Service("kubetide.v1.EventService", events)]
