/*
 * exchange.c
 *		One HTTP call's request and response, in memory that any thread may use.
 *
 * The main thread packs a request into one block from malloc().  Another thread attaches it to a
 * libcurl handle, whose callbacks collect the response.  The main thread then takes the answer.
 * Only one thread has an exchange at a time, so only the budget needs to be atomic.
 */
#include "postgres.h"

#include "http/exchange.h"
#include "schedule/memory.h"

#define MAX_HEADER_BYTES ((size_t) 256 * 1024)
#define FIRST_CAPACITY 512

/* Each open call has a buffer of this size. */
#define READ_BUFFER_BYTES 4096L

/* Appends to the answer.  Returns false, with the reason in the outcome, if there is no room. */
static bool
append(Exchange *exchange, const char *bytes, size_t size)
{
	ExchangeBudget *budget = exchange->budget;
	size_t used = answer_size(exchange->answer);

	if (used + size > exchange->capacity)
	{
		size_t capacity = Min(Max(2 * exchange->capacity, used + size),
							  EXCHANGE_MAX_RESPONSE_BYTES + MAX_HEADER_BYTES + sizeof(Answer));
		int64 more = (int64) (capacity - exchange->capacity);

		/* A call's own request does not count, or a huge one could never get its response. */
		size_t total = pg_atomic_add_fetch_u64(&budget->used, more) - exchange->request_bytes;
		Answer *larger = total <= budget->limit ? realloc(exchange->answer, capacity) : NULL;

		exchange->outcome.is_crowded = !larger;
		if (!larger)
		{
			pg_atomic_fetch_sub_u64(&budget->used, more);
			return false;
		}
		exchange->answer = larger;
		exchange->capacity = capacity;
	}
	memcpy((char *) exchange->answer + used, bytes, size);
	return true;
}

static size_t
receive_header(char *line, size_t one, size_t size, void *argument)
{
	Exchange *exchange = argument;

	/* Trailers, which follow the body, are dropped.  So are the headers of a 100 Continue. */
	exchange->outcome.header_bytes += size;
	if (exchange->answer->body_size == 0 && size > 5 && memcmp(line, "HTTP/", 5) == 0)
		exchange->answer->headers_size = 0;
	exchange->outcome.is_too_large = exchange->outcome.header_bytes > MAX_HEADER_BYTES;
	if (exchange->outcome.is_too_large)
		return 0;
	if (exchange->answer->body_size > 0)
		return size;
	if (!append(exchange, line, size))
		return 0;
	exchange->answer->headers_size += size;
	return size;
}

static size_t
receive_body(char *bytes, size_t one, size_t size, void *argument)
{
	Exchange *exchange = argument;

	exchange->outcome.is_too_large =
		size > EXCHANGE_MAX_RESPONSE_BYTES - exchange->answer->body_size;
	if (exchange->outcome.is_too_large || !append(exchange, bytes, size))
		return 0;
	exchange->answer->body_size += size;
	return size;
}

static bool
configure(CURL *handle, const HttpService *service, int64 timeout)
{
	int failed = 0;

	failed |= curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
	failed |= curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, READ_BUFFER_BYTES);
	failed |= curl_easy_setopt(handle, CURLOPT_ACCEPT_ENCODING, "");
	failed |= curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
	failed |= curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, receive_header);
	failed |= curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);

	/* Wait to see whether the first connection speaks HTTP/2, before opening others. */
	if (service_uses_tls(service))
		failed |= curl_easy_setopt(handle, CURLOPT_PIPEWAIT, 1L);

	/* With only a file of certificates, libcurl reads it once, and not for each connection. */
	if (curl_version_info(CURLVERSION_NOW)->cainfo)
		curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);

	return !failed && transfer_configure(handle, service->url, &service->access,
										 (long) Min((timeout + 999) / 1000, PG_INT32_MAX));
}

ExchangeTemplate *
exchange_template_create(const HttpService *service, int64 timeout)
{
	ExchangeTemplate *template = memory_resize(NULL, sizeof(ExchangeTemplate));

	*template = (ExchangeTemplate){service->version, 1, curl_easy_init()};
	if (!template->handle || !configure(template->handle, service, timeout))
	{
		curl_easy_cleanup(template->handle);
		*template = (ExchangeTemplate){.users = 1};
	}
	return template;
}

void
exchange_template_release(ExchangeTemplate *template)
{
	if (!template || --template->users > 0)
		return;
	curl_easy_cleanup(template->handle);
	free(template);
}

/* Copies the string to *end, and moves that on. */
static char *
pack_string(char **end, const char *string)
{
	char *copy = *end;

	*end = stpcpy(copy, string) + 1;
	return copy;
}

Exchange *
exchange_create(const HttpRequest *request, ExchangeTemplate *template, ExchangeBudget *budget)
{
	int header_count = list_length(request->headers);
	size_t body_size = request->body ? VARSIZE_ANY_EXHDR(request->body) : 0;
	size_t size = header_count * sizeof(struct curl_slist) + strlen(request->method) + 1 +
				  strlen(request->url) + 1 + body_size;
	struct curl_slist *header;
	Exchange *exchange;
	ListCell *cell;
	char *end;

	foreach (cell, request->headers)
		size += strlen(lfirst(cell)) + 1;
	exchange = memory_resize(NULL, sizeof(Exchange) + size);
	*exchange = (Exchange){
		.template = template,
		.budget = budget,
		.body_size = body_size,
		.request_bytes = size,
		.answer = memset(memory_resize(NULL, FIRST_CAPACITY), 0, sizeof(Answer)),
		.capacity = FIRST_CAPACITY,
	};
	template->users++;
	pg_atomic_fetch_add_u64(&budget->used, (int64) (size + FIRST_CAPACITY));
	strlcpy(exchange->outcome.service, request->service->name, NAMEDATALEN);

	header = (struct curl_slist *) (exchange + 1);
	end = (char *) (header + header_count);
	for (int i = header_count - 1; i >= 0; i--)
	{
		header[i].data = pack_string(&end, list_nth(request->headers, i));
		header[i].next = exchange->headers;
		exchange->headers = &header[i];
	}
	exchange->method = pack_string(&end, request->method);
	exchange->url = pack_string(&end, request->url);
	if (request->body)
		exchange->body = memcpy(end, VARDATA_ANY(request->body), body_size);
	return exchange;
}

Answer *
exchange_take_answer(Exchange *exchange)
{
	size_t size = answer_size(exchange->answer);
	Answer *answer = exchange->answer;

	if (exchange->capacity > FIRST_CAPACITY)
		answer = memory_resize(answer, size);
	answer->status = (int) exchange->outcome.status;
	exchange->answer = NULL;
	exchange->capacity -= size;
	return answer;
}

void
exchange_free(Exchange *exchange)
{
	pg_atomic_fetch_sub_u64(&exchange->budget->used,
							(int64) (exchange->request_bytes + exchange->capacity));
	exchange_template_release(exchange->template);
	free(exchange->answer);
	free(exchange);
}

bool
exchange_attach(Exchange *exchange, CURL *handle)
{
	int failed = 0;

	failed |= curl_easy_setopt(handle, CURLOPT_HEADERDATA, exchange);
	failed |= curl_easy_setopt(handle, CURLOPT_WRITEDATA, exchange);
	failed |= curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, exchange->outcome.detail);
	failed |= curl_easy_setopt(handle, CURLOPT_HTTPHEADER, exchange->headers);
	failed |= curl_easy_setopt(handle, CURLOPT_URL, exchange->url);
	failed |= curl_easy_setopt(handle, CURLOPT_HTTPGET, 1L);
	if (exchange->body)
	{
		failed |=
			curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t) exchange->body_size);
		failed |= curl_easy_setopt(handle, CURLOPT_POSTFIELDS, exchange->body);
	}
	failed |=
		curl_easy_setopt(handle, CURLOPT_NOBODY, (long) (strcmp(exchange->method, "HEAD") == 0));
	failed |= curl_easy_setopt(
		handle, CURLOPT_CUSTOMREQUEST,
		strcmp(exchange->method, exchange->body ? "POST" : "GET") == 0 ? NULL : exchange->method);
	return !failed;
}

void
exchange_finish(Exchange *exchange, CURL *handle, CURLcode code)
{
	outcome_read(&exchange->outcome, handle, code);

	/* The memory is free for the other calls at once, or they would all be crowded out too. */
	if (code != CURLE_OK)
	{
		pg_atomic_fetch_sub_u64(&exchange->budget->used, (int64) exchange->capacity);
		free(exchange->answer);
		exchange->answer = NULL;
		exchange->capacity = 0;
	}
}

void
exchange_detach(CURL *handle)
{
	curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, NULL);
	curl_easy_setopt(handle, CURLOPT_HTTPHEADER, NULL);
	curl_easy_setopt(handle, CURLOPT_POSTFIELDS, NULL);
	curl_easy_setopt(handle, CURLOPT_HEADERDATA, NULL);
	curl_easy_setopt(handle, CURLOPT_WRITEDATA, NULL);
}
