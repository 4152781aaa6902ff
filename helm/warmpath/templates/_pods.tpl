{{/* The kubelet expands $(NAME) in arguments, and reads $$ as $. */}}
{{- define "warmpath.argument" -}}
- {{ . | replace "$" "$$" | toJson }}
{{- end -}}

{{/* A map of settings, as arguments. toJson keeps a million from being written as 1e+06. */}}
{{- define "warmpath.flags" -}}
{{- range $name, $values := . -}}
{{- range $value := ternary $values (list $values) (kindIs "slice" $values) -}}
{{- if not (kindIs "invalid" $value) }}
{{ include "warmpath.argument" (print "--" $name "=" (ternary $value (toJson $value) (kindIs "string" $value))) }}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* The files that pods read, as JSON: for each name its source, which is empty if generated.
     A router's files are named after their flags. */}}
{{- define "warmpath.routerFiles" -}}
{{- $secrets := .Values.secrets -}}
{{- $files := dict "salt-secret-file" $secrets.saltSecret "admin-token-file" $secrets.adminToken -}}
{{- if or (include "warmpath.runsRedis" .) (and .Values.redis.enabled $secrets.redisPassword) -}}
{{- $_ := set $files "redis-password-file" $secrets.redisPassword -}}
{{- end -}}
{{- merge $files .Values.router.files | toJson -}}
{{- end -}}

{{- define "warmpath.clientFiles" -}}
{{- $files := dict -}}
{{- with .Values.client.apiKey }}{{ $_ := set $files "api-key-file" . }}{{ end -}}
{{- with .Values.client.authority }}{{ $_ := set $files "ca-certificates.crt" . }}{{ end -}}
{{- toJson $files -}}
{{- end -}}

{{- define "warmpath.fileFlags" -}}
{{- range $name, $_ := . }}
- --{{ $name }}=/etc/warmpath/{{ $name }}
{{- end -}}
{{- end -}}

{{/* Takes (list $ NAME SOURCE), and gives the JSON of the object and key that hold it. */}}
{{- define "warmpath.locate" -}}
{{- $source := last . | default dict -}}
{{- if $source.configMap -}}
{{- dict "kind" "configMap" "name" $source.configMap "key" $source.key | toJson -}}
{{- else -}}
{{- $name := $source.secret | default (include "warmpath.name" (first .)) -}}
{{- dict "kind" "secret" "name" $name "key" ($source.key | default (index . 1)) | toJson -}}
{{- end -}}
{{- end -}}

{{/* Takes (list $ FILES). */}}
{{- define "warmpath.filesVolume" -}}
- name: files
  projected:
    sources:
      {{- range $name, $source := last . }}
      {{- $place := include "warmpath.locate" (list (first $) $name $source) | fromJson }}
      - {{ $place.kind }}:
          name: {{ $place.name | quote }}
          items: [{key: {{ $place.key | quote }}, path: {{ $name | quote }}}]
      {{- end }}
{{- end -}}

{{- define "warmpath.filesMount" -}}
- {name: files, mountPath: /etc/warmpath, readOnly: true}
{{- end -}}

{{/* Takes (list $ COMPONENT VALUES READ), where a change in READ restarts the pods. */}}
{{- define "warmpath.podMetadata" -}}
{{- $values := index . 2 -}}
labels:
  {{- merge (include "warmpath.selector" (slice . 0 2) | fromYaml) $values.podLabels | toYaml | nindent 2 }}
annotations:
  {{- merge (dict "checksum/files" (last . | toJson | sha256sum)) $values.podAnnotations | toYaml | nindent 2 }}
{{- end -}}

{{/* Takes (list $ VALUES FIELDS): what all pods share, then the component's FIELDS, then the user's. */}}
{{- define "warmpath.podFields" -}}
{{- $security := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532 "fsGroupChangePolicy" "OnRootMismatch" -}}
{{- $fields := dict "enableServiceLinks" false "automountServiceAccountToken" false "securityContext" $security -}}
{{- range (first .).Values.image.pullSecrets -}}
{{- $_ := set $fields "imagePullSecrets" (append ($fields.imagePullSecrets | default list) (dict "name" .)) -}}
{{- end -}}
{{- range $overrides := list (last .) (index . 1).pod -}}
{{- range $name, $value := $overrides }}{{ $_ := set $fields $name $value }}{{ end -}}
{{- end -}}
{{- toYaml $fields -}}
{{- end -}}

{{/* Takes (list $ SUFFIX [TAG]), where SUFFIX is the end of the image's name. */}}
{{- define "warmpath.image" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
{{- $tag := coalesce (slice . 2 | first) $image.tag $root.Chart.AppVersion -}}
image: {{ print $image.repository (index . 1) ":" (toJson $tag | trimAll "\"") | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{- define "warmpath.confined" -}}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* Takes `drain`. The margin lets a program end its last calls itself, before it is killed. */}}
{{- define "warmpath.graceSeconds" -}}
{{- add .delaySeconds .timeoutSeconds 5 -}}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "warmpath.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "warmpath.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "warmpath.selector" . | nindent 6 }}
{{- end -}}

{{- define "warmpath.routersOnly" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "warmpath.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "warmpath.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "warmpath.selector" (list (first .) "router") | nindent 14 }}
        {{- if (first .).Values.director.enabled }}
        {{- range (first .).Values.director.routerNodes }}
        - ipBlock: {cidr: {{ include "warmpath.hostPrefix" . | quote }}}
        {{- end }}
        {{- end }}
{{- end -}}

{{/* The spec of a pod that calls the routers. Takes (list $ COMMAND SETTINGS RESOURCES). */}}
{{- define "warmpath.clientPod" -}}
{{- $root := first . -}}
{{- $client := $root.Values.client -}}
{{- $files := include "warmpath.clientFiles" $root | fromJson -}}
{{- $settings := index . 2 -}}
{{- $model := $client.model -}}
{{- /* Workers that are scaled to zero list no model, and start for a call that names theirs. */ -}}
{{- if and (include "warmpath.runsWorkers" $root) (not $client.url) -}}
{{- $worker := $root.Values.worker -}}
{{- $model = coalesce $model (get $worker.settings "served-model-name") $worker.model "timing" -}}
{{- end -}}
{{- with $model }}{{ $settings = merge (dict) $settings (dict "model" .) }}{{ end -}}
{{- /* As process 1, a program with no handler for SIGTERM would go on sending for 30 s. */ -}}
{{ include "warmpath.podFields" (list $root $client (dict "restartPolicy" "Never" "terminationGracePeriodSeconds" 1)) }}
containers:
  - name: client
    {{- include "warmpath.image" (list $root "") | nindent 4 }}
    {{- include "warmpath.confined" . | nindent 4 }}
    command: {{ index . 1 | toJson }}
    args:
      {{- print (include "warmpath.flags" $settings) (include "warmpath.fileFlags" (pick $files "api-key-file")) | trim | nindent 6 }}
    resources: {{ last . | toJson }}
    {{- if $files }}
    volumeMounts:
      {{- include "warmpath.filesMount" . | nindent 6 }}
      {{- if $client.authority }}
      - {name: files, mountPath: /etc/ssl/certs, readOnly: true}
      {{- end }}
volumes:
  {{- include "warmpath.filesVolume" (list $root $files) | nindent 2 }}
    {{- end }}
{{- end -}}
