version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  # These calls keep Argo CD's names, and all answer with a Struct.
  ignore_only:
    FIELD_LOWER_SNAKE_CASE: [kubetide/argocd]
    RPC_REQUEST_RESPONSE_UNIQUE: [kubetide/argocd]
    RPC_REQUEST_STANDARD_NAME: [kubetide/argocd]
    RPC_RESPONSE_STANDARD_NAME: [kubetide/argocd]
breaking:
  use:
    - FILE
