# Alerts about the service. Those about the campus come from mobstream itself: docs/guides/alerts.md.
groups:
  - name: mobstream
    rules:
      - alert: MobstreamDown
        expr: up{job="mobstream"} == 0 or mobstream_service_running == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "mobstream at {{ $labels.instance }} is down, or refuses the token"

      - alert: MobstreamUnwell
        expr: mobstream_healthy{part!="delivery"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.part }} of {{ $labels.site }} fails its check"

      # A broker that is away fails its own check, and not that of delivery.
      - alert: MobstreamDeliveryFailing
        expr: >-
          mobstream_delivery_failing == 1
          and on (instance, site) mobstream_healthy{part="delivery"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The outlet {{ $labels.outlet }} of {{ $labels.site }} is not taking deliveries"

      # An outlet may refuse one alert and take the others, so that it does not count as failing.
      - alert: MobstreamAlertsWaiting
        expr: mobstream_alerts_waiting > 0 unless mobstream_delivery_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Alerts of {{ $labels.site }} have waited 15 minutes for {{ $labels.outlet }}"

      - alert: MobstreamFeedSilent
        expr: time() - max by (instance, site, feed) (mobstream_feed_last_arrival_timestamp_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "Nothing has come from {{ $labels.feed }} at {{ $labels.site }} for an hour"

      - alert: MobstreamFeedBehind
        expr: >-
          max by (instance, site, feed) (mobstream_feed_last_arrival_timestamp_seconds)
          - max by (instance, site, feed) (mobstream_feed_newest_event_timestamp_seconds) > 900
          and sum by (instance, site, feed) (rate(mobstream_events_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Events from {{ $labels.feed }} at {{ $labels.site }} are old; check its clock and time zone"

      # Without the rejects that a sound feed gives too, such as a tracker that has no fix.
      - record: mobstream:faulty_records:rate10m
        expr: >-
          sum by (instance, site, feed) (rate(mobstream_rejects_total{reason!~
          "late: .*|no fix: .*|.* set aside: .*|.*excluded.*|.* kept out|retained message is stale.*|ap is a placeholder.*"
          }[10m]))

      - alert: MobstreamRejecting
        # The second clause is for a feed that has never given a good event.
        expr: >-
          mobstream:faulty_records:rate10m
          > 0.05 * sum by (instance, site, feed) (rate(mobstream_events_total[10m]))
          or (mobstream:faulty_records:rate10m > 0
          unless on (instance, site, feed) mobstream_events_total)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of {{ $labels.feed }} at {{ $labels.site }} is rejected"

      - alert: MobstreamLagging
        expr: mobstream_dataflow_lag_seconds > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The dataflow of {{ $labels.site }} is over a minute behind its journal"

      - alert: MobstreamWindowsWaiting
        expr: mobstream_windows_to_close + mobstream_windows_to_publish > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Windows of {{ $labels.site }} have waited an hour to close or be published"

      - alert: MobstreamAnalysisFailed
        expr: mobstream_last_window_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "An analysis failed in the latest window of {{ $labels.site }}"

      - alert: MobstreamDiskFilling
        expr: >-
          mobstream_disk_free_bytes < 1e9
          or predict_linear(mobstream_disk_free_bytes[1d], 2 * 86400) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.site }} is nearly full, or will be in two days"
