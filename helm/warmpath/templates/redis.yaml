{{- if include "warmpath.runsRedis" . }}
{{- $redis := .Values.redis }}
{{- $self := list . "redis" }}
{{- $files := dict "redis-password-file" .Values.secrets.redisPassword }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmpath.metadata" $self | nindent 2 }}
spec:
  replicas: 1
  # Two at once would split the routers between them.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "warmpath.selector" $self | nindent 6 }}
  template:
    metadata:
      {{- include "warmpath.podMetadata" (list . "redis" $redis $files) | nindent 6 }}
    spec:
      {{- include "warmpath.podFields" (list . $redis dict) | nindent 6 }}
      containers:
        - name: redis
          {{- include "warmpath.image" (list . "") | nindent 10 }}
          {{- include "warmpath.confined" . | nindent 10 }}
          # The password is read as the routers read it: without a byte order mark or outer spaces.
          command:
            - sh
            - -c
            - >-
              exec redis-server --save '' --maxmemory {{ int $redis.maxMemoryMib }}mb --maxmemory-policy allkeys-lru
              --requirepass "$$(sed -n 's/^\xef\xbb\xbf//; s/^\s*//; s/\s*$$//; /./p' /etc/warmpath/redis-password-file)"
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: redis}
          resources: {{ toJson $redis.resources }}
          volumeMounts:
            {{- include "warmpath.filesMount" . | nindent 12 }}
      volumes:
        {{- include "warmpath.filesVolume" (list . $files) | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "warmpath.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "warmpath.selector" $self | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- if .Values.networkPolicy.enabled }}
---
{{ include "warmpath.routersOnly" $self }}
{{- end }}
{{- end }}
