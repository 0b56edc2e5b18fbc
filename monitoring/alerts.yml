# Prometheus alert rules. They expect scrape jobs whose names start with "sfumato".
groups:
  - name: sfumato
    rules:
      - alert: SfumatoUnreachable
        expr: up{job=~"sfumato.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics."

  - name: sfumato-server
    rules:
      - alert: SfumatoNotReady
        expr: sfumato_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no work."
      - alert: SfumatoWorkerMissing
        expr: sfumato_workers < max_over_time(sfumato_workers[1h])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has fewer workers than it had in the last hour."
      - alert: SfumatoPicturesFail
        expr: sum by (instance) (rate(sfumato_pictures_total{outcome="internal"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails on pictures. Look for picture_failed in its log."
      - alert: SfumatoModelFaults
        expr: sum by (instance) (rate(sfumato_faces_total{reason="model_fault"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} masks faces because a network fails on them."
      - alert: SfumatoDropsFrames
        expr: >
          sum by (instance) (rate(sfumato_pictures_total{outcome=~"superseded|expired"}[5m]))
          / sum by (instance) (rate(sfumato_pictures_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops over a tenth of its frames."
      - alert: SfumatoSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(sfumato_picture_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a p99 of over a second."
      - alert: SfumatoRefusesCalls
        expr: >
          sum by (instance, tenant, outcome)
          (rate(sfumato_calls_total{outcome=~"busy|unauthenticated|not_allowed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing calls as {{ $labels.outcome }}."

  - name: sfumato-edge
    rules:
      - alert: SfumatoCameraDown
        expr: sfumato_edge_camera_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.camera }} sends no frames."
      - alert: SfumatoCameraBlackOrFrozen
        expr: sfumato_edge_picture_black + sfumato_edge_picture_frozen > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The picture of {{ $labels.camera }} is black or frozen."
      - alert: SfumatoCameraUnprotected
        expr: sfumato_edge_server_up == 0 and sfumato_edge_camera_up == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The server does not protect the frames of {{ $labels.camera }}, so none are recorded."
      - alert: SfumatoCameraOverloaded
        expr: avg_over_time(sfumato_edge_overloaded[10m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The server is too slow for {{ $labels.camera }}."
      - alert: SfumatoOutputDown
        expr: sfumato_edge_outputs_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An output of {{ $labels.camera }} cannot be written."
      - alert: SfumatoWebhookBehind
        expr: sfumato_edge_webhook_behind_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "Visits of {{ $labels.camera }} have waited five minutes for their webhook."
      - alert: SfumatoVisitsLost
        expr: increase(sfumato_edge_webhook_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The spool of {{ $labels.camera }} is full, and loses visits."
