# Example alert rules for a Prometheus job named "leveret". docs/metrics.md shows the job.
# The rules about queues need a series for each: scrape /metrics/per-object or the management port.
# Suit the thresholds to your work.
groups:
  - name: leveret
    rules:
      - alert: LeveretDown
        expr: up{job="leveret"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: LeveretPublishersBlocked
        expr: rabbitmq_alarms_memory_used_watermark == 1 or rabbitmq_alarms_free_disk_space_watermark == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "An alarm blocks publishers on {{ $labels.instance }}; ctl status says which"

      - alert: LeveretMemoryNearWatermark
        expr: rabbitmq_process_resident_memory_bytes > 0.9 * rabbitmq_resident_memory_limit_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of its memory watermark"

      - alert: LeveretDiskFilling
        expr: predict_linear(rabbitmq_disk_space_available_bytes[1h], 6 * 3600) < rabbitmq_disk_space_available_limit_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will reach its free disk limit within six hours"

      - alert: LeveretSlowDisk
        expr: histogram_quantile(0.99, rate(leveret_journal_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs, and so confirms, take over 100 ms on {{ $labels.instance }}"

      - alert: LeveretDescriptorsNearLimit
        expr: rabbitmq_process_open_fds > 0.6 * rabbitmq_process_max_fds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse connections; raise its nofile limit"

      - alert: LeveretMessagesUnreadable
        expr: leveret_messages_unreadable > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read some messages from its disk; they are kept, and tried again"

      - alert: LeveretQueueStalled
        expr: leveret_queue_oldest_message_age_seconds > 600 and rabbitmq_queue_consumers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The consumers of {{ $labels.queue }} in {{ $labels.vhost }} are over ten minutes behind"

      - alert: LeveretQueueAbandoned
        expr: >
          rabbitmq_queue_messages_ready > 0 and rabbitmq_queue_consumers == 0
          and max_over_time(rabbitmq_queue_consumers[1d]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has messages, and has lost its consumers"

      - alert: LeveretMessagesDying
        # Expiry is left out, because many applications expire messages on purpose.
        expr: increase(leveret_queue_dead_letters_total{reason!="expired"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages die in {{ $labels.queue }} in {{ $labels.vhost }}: {{ $labels.reason }}"

      - alert: LeveretUndeliverableMessages
        expr: rabbitmq_queue_messages{queue="leveret.undeliverable"} > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages in {{ $labels.vhost }} reached no queue; ctl check_topology may say why"
