{{- if .Values.autoscaling.enabled }}
{{- $scaling := .Values.autoscaling }}
{{- $target := $scaling.deployment }}
{{- if include "warmpath.runsWorkers" . }}{{ $target = $target | default (include "warmpath.nameOf" (list . "worker")) }}{{ end }}
{{- $target = include "warmpath.qualified" (list . (required "autoscaling.deployment must name the Deployment behind your Service." $target)) | splitList "/" }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}{{ fail "autoscaling.minReplicas is above maxReplicas." }}{{ end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "warmpath.nameOf" (list . "worker") | quote }}
  namespace: {{ first $target | quote }}
  labels:
    {{- include "warmpath.labels" (list . "worker") | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ last $target | quote }}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  pollingInterval: 10
  cooldownPeriod: {{ int $scaling.scaleDownAfterSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int $scaling.scaleDownAfterSeconds }}
          policies: [{type: Pods, value: 1, periodSeconds: 120}]
  triggers:
    {{- range $name, $query := .Files.Get "files/scaling.yaml" | fromYaml }}
    - type: prometheus
      name: {{ kebabcase $name }}
      metadata:
        serverAddress: {{ required "autoscaling.prometheusUrl must say where KEDA finds Prometheus." $scaling.prometheusUrl | quote }}
        query: {{ $query | replace "MATCHERS" (include "warmpath.matchers" $) | toJson }}
        # Routers that are not scraped must not look idle.
        ignoreNullValues: "false"
        threshold: {{ get $scaling (print $name "PerWorker") | toJson | quote }}
    {{- end }}
{{- end }}
