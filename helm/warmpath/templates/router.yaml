{{- $router := .Values.router }}
{{- $self := list . "router" }}
{{- $files := include "warmpath.routerFiles" . | fromJson }}
{{- $any := ternary "[::]" "" (or .Values.ipv6 (contains ":" .Values.director.vip)) }}
{{- $own := dict "listen" (print $any ":8080") "admin" (print $any ":9090") "k8s-service" (include "warmpath.services" . | fromJsonArray) }}
{{- $_ := set $own "drain-delay" (printf "%ds" (int $router.drain.delaySeconds)) }}
{{- $_ := set $own "drain-timeout" (printf "%ds" (int $router.drain.timeoutSeconds)) }}
{{- if .Values.ipv6 }}{{ $_ := set $own "ip-family" "ipv6" }}{{ end }}
{{- if .Values.redis.enabled }}
{{- $bundled := printf "redis://%s.%s.svc:6379" (include "warmpath.nameOf" (list . "redis")) .Release.Namespace }}
{{- $_ := set $own "redis" (.Values.redis.url | default $bundled) }}
{{- end }}
{{- $spread := list }}
{{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
{{- $selector := dict "matchLabels" (include "warmpath.selector" $self | fromYaml) }}
{{- $spread = append $spread (dict "topologyKey" . "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" $selector) }}
{{- end }}
{{- $fields := dict "serviceAccountName" (include "warmpath.nameOf" $self) "topologySpreadConstraints" $spread }}
{{- $_ := set $fields "automountServiceAccountToken" (not (empty (get $own "k8s-service"))) }}
{{- $_ := set $fields "terminationGracePeriodSeconds" (include "warmpath.graceSeconds" $router.drain | int) }}
{{- if .Values.director.enabled }}
{{- $fields = merge $fields (include "warmpath.directedRouter" . | fromYaml) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmpath.metadata" $self | nindent 2 }}
spec:
  replicas: {{ int $router.replicas }}
  strategy:
    {{- /* On its node's network a router cannot start beside another. */}}
    {{- if and .Values.director.enabled (le (len .Values.director.routerNodes) (int $router.replicas)) }}
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "warmpath.selector" $self | nindent 6 }}
  template:
    metadata:
      {{- include "warmpath.podMetadata" (list . "router" $router $files) | nindent 6 }}
    spec:
      {{- include "warmpath.podFields" (list . $router $fields) | nindent 6 }}
      containers:
        - name: router
          {{- include "warmpath.image" (list . "") | nindent 10 }}
          {{- include "warmpath.confined" . | nindent 10 }}
          command: [warmpath-router]
          args:
            {{- print (include "warmpath.flags" $own) (include "warmpath.fileFlags" $files) (include "warmpath.flags" $router.settings) | trim | nindent 12 }}
          {{- with $router.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: api, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources: {{ toJson $router.resources }}
          volumeMounts:
            {{- include "warmpath.filesMount" . | nindent 12 }}
            {{- range $router.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "warmpath.filesVolume" (list . $files) | nindent 8 }}
        {{- range $router.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "warmpath.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warmpath.labels" $self | nindent 4 }}
  {{- with $router.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $router.service.type }}
  selector:
    {{- include "warmpath.selector" $self | nindent 4 }}
  ports:
    - name: api
      port: {{ int $router.service.port }}
      targetPort: api
      appProtocol: {{ ternary "https" "http" (hasKey $files "tls-cert") }}
---
# Apart from the API's Service, so that a load balancer never carries the admin port.
apiVersion: v1
kind: Service
metadata:
  {{- include "warmpath.metadata" (list . "admin") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "warmpath.selector" $self | nindent 4 }}
  ports:
    - {name: admin, port: 9090, targetPort: admin}
---
{{ include "warmpath.disruptionBudget" $self }}
