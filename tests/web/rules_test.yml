rule_files: [../../deploy/prometheus/rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'mobstream_healthy{site="a", part="worker"}', values: 1x4 0x30}
      - {series: 'mobstream_events_total{site="a", feed="good", kind="assoc"}', values: 0+1000x40}
      - {series: 'mobstream_rejects_total{site="a", feed="good", reason="r"}', values: 0+10x40}
      - {series: 'mobstream_rejects_total{site="a", feed="bad", reason="r"}', values: 0+10x40}
      - series: 'mobstream_rejects_total{site="a", feed="good", reason="no fix: lat and lon are both 0"}'
        values: 0+9000x40
      - series: 'mobstream_feed_last_arrival_timestamp_seconds{site="a", feed="good", kind="assoc"}'
        values: 0+60x9 600x80
    alert_rule_test:
      - {eval_time: 6m, alertname: MobstreamUnwell}
      - eval_time: 8m
        alertname: MobstreamUnwell
        exp_alerts:
          - exp_labels: {site: a, part: worker, severity: critical}
            exp_annotations: {summary: The worker of a fails its check}
      - eval_time: 30m
        alertname: MobstreamRejecting
        exp_alerts:
          - exp_labels: {site: a, feed: bad, severity: warning}
            exp_annotations: {summary: Over 5% of bad at a is rejected}
      - {eval_time: 65m, alertname: MobstreamFeedSilent}
      - eval_time: 75m
        alertname: MobstreamFeedSilent
        exp_alerts:
          - exp_labels: {site: a, feed: good, severity: warning}
            exp_annotations: {summary: Nothing has come from good at a for an hour}
  - interval: 1m
    input_series:
      - {series: 'mobstream_healthy{site="a", part="delivery"}', values: 1x4 0x30}
      - {series: 'mobstream_delivery_failing{site="a", outlet="webhook"}', values: 0x4 1x30}
      - {series: 'mobstream_alerts_waiting{site="a", outlet="webhook"}', values: 3x35}
      - {series: 'mobstream_delivery_failing{site="a", outlet="mqtt"}', values: 0x35}
      - {series: 'mobstream_alerts_waiting{site="a", outlet="mqtt"}', values: 0x4 1x30}
      - {series: 'mobstream_healthy{site="b", part="delivery"}', values: 1x35}
      - {series: 'mobstream_delivery_failing{site="b", outlet="mqtt"}', values: 1x35}
    alert_rule_test:
      - {eval_time: 6m, alertname: MobstreamDeliveryFailing}
      - {eval_time: 8m, alertname: MobstreamUnwell}
      - eval_time: 8m
        alertname: MobstreamDeliveryFailing
        exp_alerts:
          - exp_labels: {site: a, outlet: webhook, severity: critical}
            exp_annotations: {summary: The outlet webhook of a is not taking deliveries}
      - {eval_time: 18m, alertname: MobstreamAlertsWaiting}
      - eval_time: 25m
        alertname: MobstreamAlertsWaiting
        exp_alerts:
          - exp_labels: {site: a, outlet: mqtt, severity: warning}
            exp_annotations: {summary: Alerts of a have waited 15 minutes for mqtt}
