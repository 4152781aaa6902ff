{{- if .Values.benchmark.enabled }}
{{- if and (hasKey .Values.router.files "api-keys") (not .Values.client.apiKey) }}
{{- fail "The routers ask for API keys, so the benchmark needs one in client.apiKey." }}
{{- end }}
{{- $settings := merge (dict) .Values.benchmark.settings (dict "target" (.Values.client.url | default (include "warmpath.url" .))) }}
{{- $metadata := include "warmpath.podMetadata" (list . "benchmark" .Values.client (include "warmpath.clientFiles" .)) }}
{{- $spec := include "warmpath.clientPod" (list . (list "warmpath-bench" "burst") $settings .Values.benchmark.resources) }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job's pod cannot be changed, so another pod makes another Job.
  name: {{ print (include "warmpath.nameOf" (list . "benchmark")) "-" (print $metadata $spec | sha256sum | trunc 8) | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warmpath.labels" (list . "benchmark") | nindent 4 }}
spec:
  # It fails while no worker answers, and the retries' pauses outlast a model's loading.
  backoffLimit: 10
  template:
    metadata:
      {{- $metadata | nindent 6 }}
    spec:
      {{- $spec | nindent 6 }}
{{- end }}
