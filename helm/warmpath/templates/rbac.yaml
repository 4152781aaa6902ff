{{- $self := list . "router" }}
{{- $account := include "warmpath.nameOf" $self }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmpath.metadata" $self | nindent 2 }}
{{- $namespaces := list }}
{{- range include "warmpath.services" . | fromJsonArray }}
{{- $namespaces = append $namespaces (splitList "/" . | first) }}
{{- end }}
{{- /* Releases of one name in two namespaces may front the same Service. */}}
{{- $role := print $account "." .Release.Namespace }}
{{- range uniq $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role | quote }}
  namespace: {{ . | quote }}
  labels:
    {{- include "warmpath.labels" $self | nindent 4 }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role | quote }}
  namespace: {{ . | quote }}
  labels:
    {{- include "warmpath.labels" $self | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $role | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $account | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
