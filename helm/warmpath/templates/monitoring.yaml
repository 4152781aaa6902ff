{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "warmpath.metadata" (list . "admin") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "warmpath.selector" (list . "admin") | nindent 6 }}
  endpoints:
    - port: admin
      path: /metrics
      interval: {{ $monitoring.serviceMonitor.interval | quote }}
{{- end }}
{{- if $monitoring.alerts.enabled }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range (first $rules.groups).rules }}
{{- $expr := .expr | replace "FIRST_TOKEN_SECONDS" (toJson $monitoring.alerts.firstTokenSeconds) }}
{{- $_ := set . "expr" ($expr | replace "MATCHERS" (include "warmpath.matchers" $)) }}
{{- $_ := merge .labels (dict "namespace" $.Release.Namespace "release" $.Release.Name) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "warmpath.metadata" (list . "alerts") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
{{- $dashboard := .Files.Get "files/dashboard.json" | fromJson }}
{{- $release := print .Release.Namespace "/" .Release.Name }}
{{- $_ := set $dashboard "title" (print "Warmpath " $release) }}
{{- $_ := set $dashboard "uid" (print "warmpath-" (sha256sum $release | trunc 12)) }}
{{- range $dashboard.panels }}
{{- range .targets }}{{ $_ := set . "expr" (.expr | replace "MATCHERS" (include "warmpath.matchers" $)) }}{{ end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "warmpath.metadata" (list . "dashboard") | nindent 2 }}
    {{- with $monitoring.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{ $dashboard.uid }}.json: {{ toJson $dashboard | toJson }}
{{- end }}
