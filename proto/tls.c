#include "proto/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>
#include <uv.h>

struct tls_context {
    pthread_mutex_t lock;
    SSL_CTX *current;
};

struct tls {
    SSL *ssl;
    struct str *input; /* during a read */
    struct buf *output;
    const char *problem;
};

static const char *take_openssl_reason(void)
{
    unsigned long code = ERR_get_error();
    const char *reason = ERR_SYSTEM_ERROR(code) ? strerrordesc_np(ERR_GET_REASON(code))
                                                : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason ? reason : "TLS failed";
}

/* Takes `settings`. `bad_path` names the file that could not be used, if there is one. */
static struct tls_context *finish_context(SSL_CTX *settings, const char *bad_path,
                                          struct error *error)
{
    struct tls_context *context = settings && !bad_path ? malloc(sizeof *context) : nullptr;
    if (!context) {
        error_set(error, "cannot use %s: %s", bad_path ? bad_path : "TLS", take_openssl_reason());
        SSL_CTX_free(settings);
        return nullptr;
    }
    SSL_CTX_set_min_proto_version(settings, TLS1_2_VERSION);
    SSL_CTX_set_options(settings, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(settings, SSL_MODE_RELEASE_BUFFERS);
    *context = (struct tls_context){PTHREAD_MUTEX_INITIALIZER, settings};
    return context;
}

struct tls_context *tls_context_for_server(const char *certificate_path, const char *key_path,
                                           struct error *error)
{
    SSL_CTX *settings = SSL_CTX_new(TLS_server_method());
    if (!settings)
        return finish_context(nullptr, nullptr, error);
    /* An empty passphrase fails an encrypted key, where OpenSSL would ask on the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(settings, "");
    if (SSL_CTX_use_certificate_chain_file(settings, certificate_path) != 1)
        return finish_context(settings, certificate_path, error);
    bool usable = SSL_CTX_use_PrivateKey_file(settings, key_path, SSL_FILETYPE_PEM) == 1 &&
                  SSL_CTX_check_private_key(settings) == 1;
    return finish_context(settings, usable ? nullptr : key_path, error);
}

struct tls_context *tls_context_for_client(const char *ca_path, bool verify, struct error *error)
{
    SSL_CTX *settings = SSL_CTX_new(TLS_client_method());
    if (!settings)
        return finish_context(nullptr, nullptr, error);
    SSL_CTX_set_verify(settings, verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
    if (!ca_path)
        SSL_CTX_set_default_verify_paths(settings);
    bool usable = !ca_path || SSL_CTX_load_verify_file(settings, ca_path) == 1;
    return finish_context(settings, usable ? nullptr : ca_path, error);
}

void tls_context_replace(struct tls_context *context, struct tls_context *newer)
{
    pthread_mutex_lock(&context->lock);
    SSL_CTX *older = context->current;
    context->current = newer->current;
    pthread_mutex_unlock(&context->lock);
    newer->current = older;
    tls_context_free(newer);
}

void tls_context_free(struct tls_context *context)
{
    if (context)
        SSL_CTX_free(context->current);
    free(context);
}

/* A BIO over our own buffers: OpenSSL's memory BIOs would copy twice, and never shrink. */
static BIO_METHOD *buffer_method;

static int buffer_write(BIO *bio, const char *data, int len)
{
    buf_append(((struct tls *)BIO_get_data(bio))->output, data, (size_t)len);
    return len;
}

static int buffer_read(BIO *bio, char *room, int room_bytes)
{
    struct str *input = ((struct tls *)BIO_get_data(bio))->input;
    BIO_clear_retry_flags(bio);
    if (!input || !input->len) {
        BIO_set_retry_read(bio);
        return -1;
    }
    size_t len = MIN(input->len, (size_t)room_bytes);
    memcpy(room, input->data, len);
    *input = str_skip(*input, len);
    return (int)len;
}

static long buffer_control(BIO *, int command, long, void *)
{
    return command == BIO_CTRL_FLUSH;
}

static void make_buffer_method(void)
{
    if (!(buffer_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "buffers")))
        return;
    BIO_meth_set_write(buffer_method, buffer_write);
    BIO_meth_set_read(buffer_method, buffer_read);
    BIO_meth_set_ctrl(buffer_method, buffer_control);
}

static bool expect_host(SSL *ssl, const char *host)
{
    SSL_set_connect_state(ssl);
    /* An address is checked against the certificate's addresses, and is no server name. */
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) ||
           (SSL_set1_host(ssl, host) && SSL_set_tlsext_host_name(ssl, host));
}

struct tls *tls_new(struct tls_context *context, const char *host, struct buf *output)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_buffer_method);
    struct tls *tls = calloc(1, sizeof *tls);
    if (!tls)
        return nullptr;
    tls->output = output;
    pthread_mutex_lock(&context->lock);
    tls->ssl = SSL_new(context->current);
    pthread_mutex_unlock(&context->lock);

    BIO *bio = tls->ssl && buffer_method ? BIO_new(buffer_method) : nullptr;
    if (bio) {
        BIO_set_data(bio, tls);
        BIO_set_init(bio, 1);
        SSL_set_bio(tls->ssl, bio, bio);
        SSL_set_accept_state(tls->ssl);
    }
    if (!bio || (host && !expect_host(tls->ssl, host))) {
        tls_free(tls);
        return nullptr;
    }
    return tls;
}

void tls_free(struct tls *tls)
{
    if (tls)
        SSL_free(tls->ssl);
    free(tls);
}

ssize_t tls_read(struct tls *tls, struct str *input, char *room, size_t room_bytes)
{
    size_t len = 0;
    ERR_clear_error();
    tls->input = input;
    int result = SSL_read_ex(tls->ssl, room, room_bytes, &len);
    tls->input = nullptr;
    if (result == 1)
        return (ssize_t)len;
    int code = SSL_get_error(tls->ssl, result);
    if (code == SSL_ERROR_WANT_READ)
        return 0;
    if (code == SSL_ERROR_ZERO_RETURN)
        return UV_EOF;
    bool distrusted = ERR_GET_REASON(ERR_peek_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED;
    tls->problem = distrusted ? X509_verify_cert_error_string(SSL_get_verify_result(tls->ssl))
                              : take_openssl_reason();
    return UV_EPROTO;
}

bool tls_is_ready(const struct tls *tls)
{
    return SSL_is_init_finished(tls->ssl);
}

void tls_write(struct tls *tls, struct str text)
{
    size_t written;
    if (text.len && SSL_write_ex(tls->ssl, text.data, text.len, &written) != 1)
        tls->output->failed = true;
}

void tls_say_goodbye(struct tls *tls)
{
    SSL_shutdown(tls->ssl);
}

const char *tls_problem(const struct tls *tls)
{
    return tls->problem;
}
