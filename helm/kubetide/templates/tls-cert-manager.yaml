{{- if eq (include "kubetide.tlsSource" .) "cert-manager" }}
{{- $name := include "kubetide.fullname" . }}
{{- $valid := include "kubetide.tlsNames" . | fromJson }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "kubetide.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "kubetide.tlsSecret" . }}
  commonName: {{ $name }}
  dnsNames: {{- toYaml $valid.dns | nindent 4 }}
  ipAddresses: {{- toYaml $valid.ips | nindent 4 }}
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef: {{- .Values.tls.certManager.issuerRef | default (dict "kind" "Issuer" "name" (printf "%s-ca" $name)) | toYaml | nindent 4 }}
{{- if not .Values.tls.certManager.issuerRef }}
---
# A self-signed server certificate would need handing out again at each renewal. A CA lasts.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kubetide.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kubetide.labels" . | nindent 4 }}
spec:
  isCA: true
  secretName: {{ $name }}-ca
  commonName: kubetide CA
  duration: 87600h0m0s
  privateKey:
    algorithm: ECDSA
    # With the same key, a renewed CA's certificates are still trusted by holders of the old one.
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: {{ $name }}-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kubetide.labels" . | nindent 4 }}
spec:
  ca:
    secretName: {{ $name }}-ca
{{- end }}
{{- end }}
