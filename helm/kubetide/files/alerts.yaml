# Each alert has an entry in docs/runbook.md.
groups:
  # Each replica has its own watches and its own journal, so these fire for each replica.
  - name: kubetide
    rules:
      - alert: KubetideAbsent
        expr: absent(kubetide_build_info)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No kubetide is being scraped.
          description: No replica has been scraped for 10 minutes, so no alert on the cluster's events can fire.
          runbook: docs/runbook.md#kubetideabsent

      # A replica that cannot write is stale too, and has an alert that names the cause.
      - alert: KubetideStale
        expr: |
          count without (source) (kubetide_source_stale == 1)
          unless kubetide_journal_writable == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: kubetide is not hearing from the API server.
          description: "{{ $labels.instance }} has had no new events from {{ $value }} of its sources for 5 minutes."
          runbook: docs/runbook.md#kubetidestale

      - alert: KubetideGaps
        expr: sum without (source) (increase(kubetide_source_gaps_total[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: kubetide may have missed events.
          description: "{{ $labels.instance }} recorded a gap ({{ $labels.cause }}) in the last 30 minutes."
          runbook: docs/runbook.md#kubetidegaps

      # The API server keeps 5 to 10 minutes of history. After that, the outage becomes a gap.
      - alert: KubetideCannotWrite
        expr: kubetide_journal_writable == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: kubetide cannot write its journal.
          description: "{{ $labels.instance }} has stored and counted no events for 2 minutes."
          runbook: docs/runbook.md#kubetidecannotwrite

      # A journal that has filled up stays full, however seldom it prunes, so this needs no window.
      - alert: KubetideRetentionShort
        expr: |
          time() - kubetide_journal_oldest_timestamp_seconds < kubetide_journal_retention_seconds / 2
          and ignoring (cause) kubetide_journal_prunes_total{cause="size"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: kubetide is pruning by size, well short of its retention.
          description: "{{ $labels.instance }} has room for only {{ $value | humanizeDuration }} of events, less than half of its retention."
          runbook: docs/runbook.md#kubetideretentionshort

      - alert: KubetideSeriesOverflow
        expr: |
          max by (cluster, namespace) (
            increase(kubetide_events_total{type="Warning", reason="__overflow__"}[15m])
          ) > 0
        labels:
          severity: info
        annotations:
          summary: Warnings are being counted without their reason.
          description: "{{ $labels.namespace }} has no room for more series, so alerts on its events may stay silent."
          runbook: docs/runbook.md#kubetideseriesoverflow

  # Every replica counts the same events: sum within a replica, then take the greatest.
  # Where `for` is longer than the window, one passing failure never fires the alert.
  - name: kubetide-cluster-events
    rules:
      # A kubelet that keeps repeating itself about a pod is held to one write in 5 minutes.
      # The windows of 12 minutes span two such writes.
      - alert: KubeEventsCrashLooping
        expr: |
          max by (cluster, namespace) (sum by (cluster, job, instance, namespace) (
            increase(kubetide_events_total{kind="Pod", type="Warning", reason="BackOff"}[12m])
          )) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Containers keep crashing.
          description: 'Containers in {{ $labels.namespace }} keep crashing: about {{ $value | printf "%.0f" }} back-offs in 12 minutes.'
          runbook: docs/runbook.md#kubeeventscrashlooping

      # The scheduler reports its repeats only every 30 minutes. A shorter window would resolve
      # the alert while the pod is still pending.
      - alert: KubeEventsFailedScheduling
        expr: |
          max by (cluster, namespace) (sum by (cluster, job, instance, namespace) (
            increase(kubetide_events_total{kind="Pod", type="Warning", reason="FailedScheduling"}[35m])
          )) > 0
        for: 40m
        labels:
          severity: warning
        annotations:
          summary: Pods cannot be scheduled.
          description: Pods in {{ $labels.namespace }} keep failing to be scheduled.
          runbook: docs/runbook.md#kubeeventsfailedscheduling

      - alert: KubeEventsFailedMount
        expr: |
          max by (cluster, namespace) (sum by (cluster, job, instance, namespace) (
            increase(kubetide_events_total{kind="Pod", type="Warning", reason=~"FailedMount|FailedAttachVolume|FailedMapVolume"}[12m])
          )) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Volumes cannot be mounted.
          description: Pods in {{ $labels.namespace }} keep failing to attach or mount a volume.
          runbook: docs/runbook.md#kubeeventsfailedmount

      # A pull's back-off is Normal, and a crash's is a Warning. The reason Failed is no help,
      # since a container that cannot start has it too.
      - alert: KubeEventsFailedImagePull
        expr: |
          max by (cluster, namespace) (sum by (cluster, job, instance, namespace) (
            increase(kubetide_events_total{kind="Pod", type="Normal", reason="BackOff"}[12m])
            or
            increase(kubetide_events_total{kind="Pod", type="Warning", reason=~"ErrImageNeverPull|InspectFailed"}[12m])
          )) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Images cannot be pulled.
          description: Pods in {{ $labels.namespace }} keep failing to get an image.
          runbook: docs/runbook.md#kubeeventsfailedimagepull

      - alert: KubeEventsEvicted
        expr: |
          max by (cluster, namespace) (sum by (cluster, job, instance, namespace) (
            increase(kubetide_events_total{kind="Pod", type="Warning", reason="Evicted"}[15m])
          )) > 0
        labels:
          severity: warning
        annotations:
          summary: A kubelet has evicted pods.
          description: 'About {{ $value | printf "%.0f" }} evictions in {{ $labels.namespace }} in the last 15 minutes.'
          runbook: docs/runbook.md#kubeeventsevicted

      # A container that is killed at its own memory limit makes no Event, and does not fire this.
      - alert: KubeEventsNodeOOM
        expr: |
          max by (cluster, host) (sum by (cluster, job, instance, host) (
            increase(kubetide_events_total{kind="Node", type="Warning", reason="SystemOOM"}[15m])
          )) > 0
        labels:
          severity: warning
        annotations:
          summary: A node ran out of memory.
          description: 'The kernel killed a process on {{ or $labels.host "a node" }} in the last 15 minutes, for lack of memory.'
          runbook: docs/runbook.md#kubeeventsnodeoom
