{{- if .Values.httpRoute.enabled }}
{{- include "warmpath.checkExposure" (list . "httpRoute.enabled") }}
{{- if not .Values.httpRoute.parentRefs }}{{ fail "httpRoute.parentRefs must name a Gateway." }}{{ end }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "warmpath.metadata" (list . "router") | nindent 2 }}
spec:
  parentRefs: {{ toJson .Values.httpRoute.parentRefs }}
  {{- with .Values.httpRoute.hostnames }}
  hostnames: {{ toJson . }}
  {{- end }}
  rules:
    - backendRefs:
        - name: {{ include "warmpath.name" . | quote }}
          port: {{ int .Values.router.service.port }}
      # No limit: a gateway's own would cut long streams, and the routers time out silence.
      timeouts: {request: 0s}
{{- end }}
