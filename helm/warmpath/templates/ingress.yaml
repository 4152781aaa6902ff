{{- if .Values.ingress.enabled }}
{{- include "warmpath.checkExposure" (list . "ingress.enabled") }}
{{- $ingress := .Values.ingress }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "warmpath.metadata" (list . "router") | nindent 2 }}
  annotations: {{ toJson $ingress.annotations }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - secretName: {{ . | quote }}
      hosts: {{ list $ingress.host | compact | toJson }}
  {{- end }}
  rules:
    - http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "warmpath.name" . | quote }}
                port: {name: api}
      {{- with $ingress.host }}
      host: {{ . | quote }}
      {{- end }}
{{- end }}
