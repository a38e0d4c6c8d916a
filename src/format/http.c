/*
 * http.c
 *		GET requests to a schema registry: the only code that uses libcurl.
 *
 * A request runs on libcurl's multi interface, so that the wait can check for interrupts.  No
 * redirect or proxy is followed: the credentials go only to the address that the server names.
 */
#include "postgres.h"

#include <curl/curl.h>
#include <signal.h>

#include "miscadmin.h"

#include "format/http.h"

#define CONNECT_TIMEOUT_MS 5000L
#define REQUEST_TIMEOUT_MS 20000L
#define INTERRUPT_CHECK_MS 50

typedef enum HttpOption
{
	OPTION_URL,
	OPTION_CA_FILE,
	OPTION_CA,
	OPTION_USER,
	OPTION_CERTIFICATE,
	OPTION_KEY
} HttpOption;

const char *const http_option_names[] = {
	[OPTION_URL] = "schema.registry.url",
	[OPTION_CA_FILE] = "schema.registry.ssl.ca.location",
	[OPTION_CA] = "schema.registry.ssl.ca.pem",
	[OPTION_USER] = "basic.auth.user.info",
	[OPTION_CERTIFICATE] = "schema.registry.ssl.certificate.pem",
	[OPTION_KEY] = "schema.registry.ssl.key.pem",
	NULL,
};

/*
 * Appends to the body.  libcurl calls this, so it must not raise an error, and http_get() therefore
 * allocates the largest body beforehand.
 */
static size_t
receive(char *bytes, size_t one, size_t size, void *argument)
{
	HttpResponse *response = argument;

	if (size > HTTP_MAX_BODY - response->size)
	{
		response->too_large = true;
		return 0;
	}
	memcpy(response->body + response->size, bytes, size);
	response->size += size;
	return size;
}

static CURLcode
set_pem(CURL *request, CURLoption option, const char *pem)
{
	struct curl_blob blob = {(void *) pem, pem ? strlen(pem) : 0, CURL_BLOB_COPY};

	return pem ? curl_easy_setopt(request, option, &blob) : CURLE_OK;
}

/* Sets the address, time limits and credentials.  Returns false if libcurl refuses any. */
static bool
configure(CURL *request, const FormatOptions *options, const char *url, HttpResponse *response)
{
	const char *given[lengthof(http_option_names)];
	int failed = 0;

	for (int i = 0; http_option_names[i]; i++)
		given[i] = options_of_server(options, http_option_names[i]);

	failed |= curl_easy_setopt(request, CURLOPT_URL, url);
#if LIBCURL_VERSION_NUM >= 0x075500
	failed |= curl_easy_setopt(request, CURLOPT_PROTOCOLS_STR, "http,https");
#else
	failed |= curl_easy_setopt(request, CURLOPT_PROTOCOLS, CURLPROTO_HTTP | CURLPROTO_HTTPS);
#endif
#if LIBCURL_VERSION_NUM >= 0x075700
	/* Otherwise a cancel would wait for the name server. */
	curl_easy_setopt(request, CURLOPT_QUICK_EXIT, 1L);
#endif

	/* The postmaster's environment must not send credentials elsewhere. */
	curl_easy_setopt(request, CURLOPT_PROXY, "");
	failed |= curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
	failed |= curl_easy_setopt(request, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
	failed |= curl_easy_setopt(request, CURLOPT_TIMEOUT_MS, REQUEST_TIMEOUT_MS);
	failed |= curl_easy_setopt(request, CURLOPT_USERAGENT, "kafkastream");
	failed |= curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, receive);
	failed |= curl_easy_setopt(request, CURLOPT_WRITEDATA, response);

	/* CURLOPT_USERPWD would take a '%' in the password for an escape. */
	if (given[OPTION_USER])
	{
		size_t size = strcspn(given[OPTION_USER], ":");

		failed |= curl_easy_setopt(request, CURLOPT_USERNAME, pnstrdup(given[OPTION_USER], size));
		failed |= curl_easy_setopt(request, CURLOPT_PASSWORD,
								   given[OPTION_USER] + size + (given[OPTION_USER][size] == ':'));
	}
	if (given[OPTION_CA] || given[OPTION_CA_FILE])
	{
		curl_easy_setopt(request, CURLOPT_CAPATH, NULL);
		failed |= curl_easy_setopt(request, CURLOPT_CAINFO, given[OPTION_CA_FILE]);
	}
	failed |= set_pem(request, CURLOPT_CAINFO_BLOB, given[OPTION_CA]);
	failed |= set_pem(request, CURLOPT_SSLCERT_BLOB, given[OPTION_CERTIFICATE]);
	failed |= set_pem(request, CURLOPT_SSLKEY_BLOB, given[OPTION_KEY]);

	/* With no password, OpenSSL would ask the terminal for the password of an encrypted key. */
	if (given[OPTION_KEY])
		failed |= curl_easy_setopt(request, CURLOPT_KEYPASSWD, "");
	return !failed;
}

/* Runs the one transfer in `transfers` to its end.  An interrupt raises an error. */
static CURLcode
perform(CURLM *transfers)
{
	CURLMsg *message;
	int count;

	for (;;)
	{
		sigset_t all;
		sigset_t usual;
		CURLMcode code;

		/* The resolver's thread inherits this mask, and so never runs PostgreSQL's handlers. */
		sigfillset(&all);
		pthread_sigmask(SIG_BLOCK, &all, &usual);
		code = curl_multi_perform(transfers, &count);
		pthread_sigmask(SIG_SETMASK, &usual, NULL);

		if ((message = curl_multi_info_read(transfers, &count)))
			return message->data.result;
		if (code != CURLM_OK ||
			curl_multi_poll(transfers, NULL, 0, INTERRUPT_CHECK_MS, NULL) != CURLM_OK)
			return CURLE_RECV_ERROR;
		CHECK_FOR_INTERRUPTS();
	}
}

HttpResponse
http_get(const FormatOptions *options, const char *url)
{
	static bool initialized = false;

	/* Pages that no byte is written to cost nothing. */
	HttpResponse response = {.body = palloc(HTTP_MAX_BODY)};
	CURLM *transfers;
	CURL *request;

	if (!initialized && curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return (HttpResponse){.failure = "libcurl could not be initialized"};
	initialized = true;

	transfers = curl_multi_init();
	request = curl_easy_init();
	PG_TRY();
	{
		CURLcode code = CURLE_FAILED_INIT;

		if (transfers && request && configure(request, options, url, &response) &&
			curl_multi_add_handle(transfers, request) == CURLM_OK)
			code = perform(transfers);
		if (code == CURLE_OK || response.too_large)
			curl_easy_getinfo(request, CURLINFO_RESPONSE_CODE, &response.status);
		else
			response.failure = curl_easy_strerror(code);
	}
	PG_FINALLY();
	{
		curl_multi_remove_handle(transfers, request);
		curl_easy_cleanup(request);
		curl_multi_cleanup(transfers);
	}
	PG_END_TRY();
	response.body = repalloc(response.body, response.size + 1);
	return response;
}
