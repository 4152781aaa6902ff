{{- $settings := dict "url" (.Values.client.url | default (include "warmpath.url" .)) "wait" "4m" }}
{{- $resources := dict "requests" (dict "cpu" "50m" "memory" "64Mi") "limits" (dict "memory" "128Mi") }}
{{- $metadata := include "warmpath.podMetadata" (list . "test" .Values.client dict) | fromYaml }}
{{- $_ := merge $metadata.annotations (dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation") }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "warmpath.nameOf" (list . "test") | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- include "warmpath.clientPod" (list . (list "warmpath" "demo") $settings $resources) | nindent 2 }}
