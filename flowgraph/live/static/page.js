function n(e,...t){let[r,...a]=e.split("."),o=document.createElement(r||"div");return o.classList.add(...a),o.append(...t.filter(i=>i||i===0)),o}function u(e,t){e.textContent!==t&&(e.textContent=t)}function g(e,t){return Object.assign(n("button",e),{type:"button",onclick:t})}function M(e){let t=new CSSStyleSheet;return t.replaceSync(e),t}var U=new Intl.NumberFormat("en",{notation:"compact",maximumSignificantDigits:3}),P=[],C=e=>U.format(e<10?+e.toFixed(1):Math.round(e));function m(e,t=0){if(t>8||Math.abs(e)>=1e15)return e.toPrecision(4);let r={minimumFractionDigits:t,maximumFractionDigits:t};return(P[t]??=new Intl.NumberFormat("en",r)).format(e).replace("-","\u2212")}function $(e){let t=Math.min(4,Math.floor(Math.log10(e||1)/3));return`${+(e/1e3**t).toPrecision(3)} ${["B","kB","MB","GB","TB"][t]}`}function E(e){let t=[[86400,"d"],[3600,"h"],[60,"min"],[1,"s"],[.001,"ms"]],[r,a]=t.find(([o])=>e>=o)??[1,"s"];return`${+(e/r).toFixed(e/r<10?1:0)} ${a}`}var N=`html { background: var(--page); }
body { margin: 0; padding: 0 16px 16px; }
.top { display: flex; flex-wrap: wrap; align-items: center; gap: 4px 14px; min-height: 64px; padding: 8px 2px; }
.top img { width: 24px; margin-right: -5px; }
h1 { margin: 0; font-size: 17px; font-weight: 650; letter-spacing: -0.02em; }
.title { color: var(--muted); padding-left: 14px; border-left: 1px solid var(--edge); }
.figures { display: flex; flex-wrap: wrap; gap: 4px 32px; margin-left: auto; }
.figures div { min-width: 56px; color: var(--muted); font-size: 11px; line-height: 1.25; text-align: right; }
.figures b { display: block; color: var(--text); font-size: 18px; font-weight: 600; letter-spacing: -0.01em; }
.figures .bad b { color: var(--bad); }
main { display: grid; grid-template-columns: repeat(4, minmax(0, 1fr)); grid-auto-flow: dense; gap: 12px; }
.view, .report { height: 252px; --tallest: none; --plot: 0px; }
.wide, .report, .map { grid-column: span 2; }
.map { grid-row: span 2; height: 516px; order: -3; }
.lead { order: -2; }
.graph { grid-column: 1 / -1; order: -1; min-height: 120px; --tallest: 80vh; }
.report { order: 1; height: auto; min-height: 100px; --tallest: 290px; }
@media (max-width: 1000px) { main { grid-template-columns: repeat(2, minmax(0, 1fr)); } }
@media (max-width: 560px) { .view { grid-column: span 2; } }
`;var j=`[data-theme] {
  color-scheme: light;
  --page: #f3f5f8; --card: #fff; --raised: #f6f8fb; --line: #e1e6ed; --edge: #c3ccd8;
  --text: #17202c; --muted: #617083;
  --accent: #2563eb; --good: #059669; --warn: #d97706; --bad: #e11d48; --violet: #7c3aed; --cyan: #0891b2;
  --sea: #f7f9fc; --land: #e9eef5; --border: #fff; --high: #4a86ee; --low: #f0648a;
  --truck: #c2410c; --shadow: 0 2px 10px #17202c1f;
  --mono: ui-monospace, "SF Mono", "JetBrains Mono", Menlo, Consolas, monospace;
  color: var(--text);
  font: 13px/1.4 Inter, system-ui, -apple-system, "Segoe UI", sans-serif;
  font-variant-numeric: tabular-nums;
}
[data-theme="dark"] {
  color-scheme: dark;
  --page: #0a0e14; --card: #11171f; --raised: #18202b; --line: #222c39; --edge: #3a4859;
  --text: #e6ebf2; --muted: #8b99ab;
  --accent: #5b9bff; --good: #34d399; --warn: #fbbf24; --bad: #fb7185; --violet: #a78bfa; --cyan: #22d3ee;
  --sea: #0d1219; --land: #18222f; --border: #0b1017; --high: #2f6fe0; --low: #b83260;
  --truck: #fcc24b; --shadow: 0 2px 12px #0009;
}
* { box-sizing: border-box; scrollbar-width: thin; scrollbar-color: var(--edge) transparent; }
[hidden] { display: none !important; }
button {
  font: inherit; font-size: 11.5px; color: var(--muted); background: var(--card); cursor: pointer;
  border: 1px solid var(--line); border-radius: 6px; padding: 2px 8px;
}
button:hover { color: var(--text); border-color: var(--edge); }
button[aria-pressed="true"] { color: var(--accent); border-color: var(--accent); }
.status { display: inline-flex; align-items: center; gap: 6px; color: var(--muted); font-weight: 500; }
.status::before { content: ""; width: 7px; height: 7px; border-radius: 50%; background: currentColor; }
.status.running { color: var(--good); }
.status.failed, .status.disconnected { color: var(--bad); }
`;var F=matchMedia("(prefers-color-scheme: dark)");function x(){let{jpThemeLight:e,vscodeThemeKind:t,theme:r}=document.body.dataset;return e?e==="true"?"light":"dark":t?t.includes("light")?"light":"dark":r??(F.matches?"dark":"light")}function L(e,t,r=()=>{}){let a=()=>{e.dataset.theme!==x()&&(e.dataset.theme=x(),r())};e.dataset.theme=x();let o=new MutationObserver(a);o.observe(document.body,{attributes:!0}),F.addEventListener("change",a,{signal:t}),t?.addEventListener("abort",()=>o.disconnect())}var G=2e3,[b,w,T,v]=[n("span.status"),n("span.title"),n(".figures"),n("main")],d=new Map,y=new Set,B=new IntersectionObserver(e=>e.forEach(({target:t,isIntersecting:r})=>y[r?"add":"delete"](t)),{rootMargin:"200px"}),c;function f(e,t,r){let a=new AbortController,o=import(new URL(`${t}.js`,import.meta.url)).then(i=>i.default.mount(r,a.signal));return d.set(e,{host:r,update:o,ending:a}),B.observe(v.appendChild(r)),r}function K(e){let{host:t,ending:r}=d.get(e);r.abort(),B.unobserve(t),y.delete(t),t.remove(),d.delete(e)}function Y({title:e,hasMap:t,views:r}){document.title=e?`${e} \xB7 flowgraph`:"flowgraph",u(w,e),w.hidden=!e,t&&!d.has("map")&&f("map","map",n(".map"));let a=new Set,o=4;for(let{name:i,hasChart:h,width:R}of[...r].sort((l,p)=>p.hasChart-l.hasChart)){let l=h||R<=3?1:2,p=(h?["chart","table"]:["table"]).map(s=>(a.add(`${s}:${i}`),v.appendChild(d.get(`${s}:${i}`)?.host??f(`${s}:${i}`,s,n())))),D=t&&l<=o&&(o-=l)>=0;p.forEach((s,k)=>{s.className=`view ${l>1?"wide":""} ${D?"lead":""}`,s.hidden=k>0;let J=()=>p.forEach(S=>S.hidden=S===s);s.replaceChildren(h?g(k?"Chart":"Table",J):"")})}for(let i of d.keys())i.includes(":")&&!a.has(i)&&K(i)}function _(e){z(e.status);let t=[[C(e.rate),"rows a second"],[m(e.read),"rows read"],[$(e.stateBytes),"state"],e.checkpointAge!==null&&[E(e.checkpointAge),"since checkpoint"],[m(e.rejected),"rejected",e.rejected],e.errors&&[m(e.errors),"failed in a view",!0]];T.replaceChildren(...t.filter(Boolean).map(([r,a,o])=>n(o?".bad":"",n("b",r),a)))}function z(e){u(b,e),b.className=`status ${e}`}function O(){let e=[...d].filter(([,{host:t}])=>y.has(t)).map(([t])=>t);c.readyState===WebSocket.OPEN&&c.send(JSON.stringify(["index","graph",...e]))}function I(){c=new WebSocket(new URL("../frames",import.meta.url).href.replace(/^http/,"ws")),c.onopen=O,c.onclose=()=>(z("disconnected"),setTimeout(I,G)),c.onmessage=async({data:e})=>{try{for(let[t,r]of JSON.parse(await e.text()))t==="index"&&Y(r),r.kind==="graph"&&_(r),(await d.get(t)?.update)?.(r)}finally{requestAnimationFrame(O)}}}var A=g("\u25D0",()=>{document.body.dataset.theme=document.documentElement.dataset.theme==="dark"?"light":"dark"});A.title="Light or dark";var H=Object.assign(n("img"),{src:new URL("logo.svg",import.meta.url),alt:""});document.adoptedStyleSheets=[M(j+N)];L(document.documentElement);document.body.append(n("header.top",H,n("h1","flowgraph"),w,b,T,A),v);f("graph","graph",n(".graph"));for(let e of["rejected","errors"])f(e,"table",n(".report"));I();
