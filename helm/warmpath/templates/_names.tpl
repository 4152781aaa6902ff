{{/* Short enough for the longest suffix, that of the benchmark's Job. */}}
{{- define "warmpath.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-warmpath") (contains "warmpath" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- if gt (len $name) 44 -}}
{{- $name = print (trunc 35 $name) "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* These take (list $ COMPONENT). */}}
{{- define "warmpath.nameOf" -}}
{{- include "warmpath.name" (first .) }}-{{ last . -}}
{{- end -}}

{{- define "warmpath.selector" -}}
app.kubernetes.io/name: warmpath
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "warmpath.labels" -}}
{{ include "warmpath.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* Ends with the labels, so that a caller can add to them. */}}
{{- define "warmpath.metadata" -}}
name: {{ include "warmpath.nameOf" . | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "warmpath.labels" . | nindent 2 }}
{{- end -}}

{{/* "true" or nothing. */}}
{{- define "warmpath.runsWorkers" -}}
{{- if not (or .Values.services .Values.router.settings.worker (get .Values.router.settings "worker-dns")) }}true{{ end -}}
{{- end -}}

{{- define "warmpath.runsRedis" -}}
{{- if and .Values.redis.enabled (not .Values.redis.url) }}true{{ end -}}
{{- end -}}

{{/* Takes (list $ NAME), and gives NAMESPACE/NAME. */}}
{{- define "warmpath.qualified" -}}
{{- if not (contains "/" (last .)) }}{{ (first .).Release.Namespace }}/{{ end }}{{ last . -}}
{{- end -}}

{{/* The Services that the routers follow, as a JSON list of NAMESPACE/NAME[:PORT]. */}}
{{- define "warmpath.services" -}}
{{- $given := .Values.services | default list -}}
{{- if include "warmpath.runsWorkers" . -}}
{{- $given = list (include "warmpath.nameOf" (list . "worker")) -}}
{{- else if kindIs "string" $given -}}
{{- $given = list $given -}}
{{- end -}}
{{- $services := list -}}
{{- range $given -}}
{{- $services = append $services (include "warmpath.qualified" (list $ .)) -}}
{{- end -}}
{{- $services | uniq | toJson -}}
{{- end -}}

{{- define "warmpath.url" -}}
{{- $scheme := ternary "https" "http" (hasKey .Values.router.files "tls-cert") -}}
{{- $scheme }}://{{ include "warmpath.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.router.service.port -}}
{{- end -}}

{{/* What picks this release's series in PromQL. */}}
{{- define "warmpath.matchers" -}}
{{- $job := include "warmpath.nameOf" (list . "admin") -}}
{{- .Values.monitoring.matchers | default (printf "namespace=%q,job=%q" .Release.Namespace $job) -}}
{{- end -}}

{{/* An Ingress or HTTPRoute, named by (list $ VALUE), must not open the fleet to everyone. */}}
{{- define "warmpath.checkExposure" -}}
{{- $values := (first .).Values -}}
{{- if not (or (hasKey $values.router.files "api-keys") $values.authenticationIsUpstream) -}}
{{- fail (print (last .) " would let anyone use the workers. Give router.files.api-keys, or set authenticationIsUpstream=true if something in front checks callers.") -}}
{{- end -}}
{{- if hasKey $values.router.files "tls-cert" -}}
{{- fail (print (last .) " calls the routers without TLS. End TLS there, and leave out router.files.tls-cert.") -}}
{{- end -}}
{{- end -}}
