{{- if include "warmpath.runsWorkers" . }}
{{- $worker := .Values.worker }}
{{- $self := list . "worker" }}
{{- $own := dict "listen" (ternary "[::]:8000" ":8000" .Values.ipv6) "device" $worker.device "drain-timeout" (printf "%ds" (int $worker.drain.timeoutSeconds)) }}
{{- if $worker.model }}
{{- $_ := set $own "model" $worker.model }}
{{- else if ne $worker.device "timing" }}
{{- fail "worker.model must name a model, or `services` an existing Service." }}
{{- end }}
{{- $fields := dict "terminationGracePeriodSeconds" (include "warmpath.graceSeconds" $worker.drain | int) }}
{{- $resources := deepCopy $worker.resources }}
{{- if eq $worker.device "cuda" }}
{{- $_ := set $fields "tolerations" (list (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule")) }}
{{- $resources = merge $resources (dict "limits" (dict $worker.gpuResource 1)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmpath.metadata" $self | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int $worker.replicas }}
  {{- else }}
  {{- /* An upgrade that dropped the field would cut the fleet to one worker. */}}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "warmpath.nameOf" $self) }}
  replicas: {{ int .spec.replicas }}
  {{- end }}
  {{- end }}
  progressDeadlineSeconds: {{ add $worker.startupSeconds $worker.drain.timeoutSeconds 600 }}
  strategy:
    rollingUpdate: {maxSurge: {{ int $worker.surge }}, maxUnavailable: {{ if $worker.surge }}0{{ else }}1{{ end }}}
  selector:
    matchLabels:
      {{- include "warmpath.selector" $self | nindent 6 }}
  template:
    metadata:
      {{- include "warmpath.podMetadata" (list . "worker" $worker $worker.hubToken) | nindent 6 }}
    spec:
      {{- include "warmpath.podFields" (list . $worker $fields) | nindent 6 }}
      containers:
        - name: worker
          {{- include "warmpath.image" (list . "-worker") | nindent 10 }}
          {{- include "warmpath.confined" . | nindent 10 }}
          command: [warmpath-worker]
          args:
            {{- print (include "warmpath.flags" $own) (include "warmpath.flags" $worker.settings) | trim | nindent 12 }}
          env:
            - {name: HF_HOME, value: /models}
            {{- with $worker.hubToken }}
            {{- $place := include "warmpath.locate" (list $ "hub-token" .) | fromJson }}
            - name: HF_TOKEN
              valueFrom:
                {{ $place.kind }}KeyRef: {{ pick $place "name" "key" | toJson }}
            {{- end }}
            {{- range $worker.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: api}
            periodSeconds: 5
            failureThreshold: {{ div (add $worker.startupSeconds 4) 5 }}
          readinessProbe:
            httpGet: {path: /health, port: api}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: api}
            timeoutSeconds: 10
            failureThreshold: 6
          # SIGTERM closes its port, so the routers must first learn that it is leaving.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "{{ int $worker.drain.delaySeconds }}"]
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: models, mountPath: /models}
            {{- range $worker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: models
          {{- $worker.modelCache | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        {{- range $worker.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "warmpath.metadata" $self | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "warmpath.selector" $self | nindent 4 }}
  ports:
    - {name: api, port: 8000, targetPort: api}
---
{{ include "warmpath.disruptionBudget" $self }}
{{- if .Values.networkPolicy.enabled }}
---
{{ include "warmpath.routersOnly" $self }}
{{- end }}
{{- end }}
