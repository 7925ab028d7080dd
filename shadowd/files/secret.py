"""Which files hold credentials, going by their names. They are never indexed or summarised."""

import os
import re

_SECRET = re.compile(
    r"""(?:^|/)(?:
        \.env[^/]* | [^/]+\.env
      | id_(?:rsa|dsa|ecdsa|ed25519)[^/.]*
      | [^/]*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|gpg|keytab)
      | [^/]*\.(?:tfvars|tfstate)(?:\.json|\.backup)?
      | [._]netrc | \.(?:npmrc|pypirc|pgpass|htpasswd|git-credentials|dockercfg|vault-token|s3cfg|my\.cnf)
      | kubeconfig | auth\.json
      # Only as data: `credentials.py` and `secrets.go` are source code.
      | (?:[^/]*[._-])?(?:credentials?|secrets?)(?:[._-][^/]*)?
        \.(?:json|ya?ml|toml|ini|cfg|conf|properties|xml|csv|txt)
      | \.?(?:credentials|secrets?)
      | service[_-]?account[^/]*\.json
      | \.(?:ssh|gnupg|aws|kube)/.* | \.docker/config\.json
    )\Z""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def is_secret(path: str | os.PathLike[str]) -> bool:
    return _SECRET.search(os.fspath(path)) is not None
