{{- $files := merge (include "warmpath.routerFiles" . | fromJson) (include "warmpath.clientFiles" . | fromJson) }}
{{- with .Values.worker.hubToken }}{{ $_ := set $files "hub-token" . }}{{ end }}
{{- $before := (lookup "v1" "Secret" .Release.Namespace (include "warmpath.name" .)).data | default dict }}
{{- $data := dict }}
{{- range $name, $source := $files }}
{{- if not $source }}
{{- $_ := set $data $name (get $before $name | default (randAlphaNum 40 | b64enc)) }}
{{- else if $source.text }}
{{- $_ := set $data $name (b64enc $source.text) }}
{{- end }}
{{- end }}
{{- if $data }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "warmpath.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warmpath.labels" (list . "router") | nindent 4 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
